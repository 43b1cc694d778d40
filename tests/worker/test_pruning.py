from concurrent.futures import ThreadPoolExecutor

import pytest

import dbqueue
from dbqueue.settings import Settings
from dbqueue.store.connection import Connection
from dbqueue.worker.housekeeping import Pruner
from tests.support import eventually


@pytest.fixture
def prune(url):
    def prune(**settings):
        pruner = Pruner(Settings(**settings))
        with Connection(url, "dbqueue") as db:
            pruner.step(db)

    return prune


def add_history(sql, first, last, age):
    sql(
        """
        INSERT INTO dbqueue.finished_jobs
            (id, run_at, enqueued_at, finished_at, priority, attempts, state, queue, name, args)
        SELECT id, now(), now(), now() - %s::interval, 0, 1, 'succeeded', 'default', 'x', '{}'
        FROM generate_series(%s::bigint, %s) AS id
        """,
        [age, first, last],
    )


def make_app(url):
    app = dbqueue.App(url, retry=dbqueue.Retry(attempts=1))

    @app.job(name="divide")
    def divide(by: int = 1, answers: bool = False) -> float | None:
        quotient = 1 / by
        return quotient if answers else None

    return app, divide


def drain(app, **settings):
    with dbqueue.Worker(app, burst=True, **settings) as worker:
        assert worker.wait(60)


def test_history_is_kept_for_a_week_unless_told_otherwise(sql, prune):
    for id, age in enumerate(["8 days", "6 days", "1 minute"], 1):
        add_history(sql, id, id, age)
    sql("INSERT INTO dbqueue.progress VALUES (1, 1), (3, 1)")
    prune()
    assert sql("SELECT id FROM dbqueue.finished_jobs ORDER BY id") == [(2,), (3,)]
    prune(keep_finished=3600)
    assert sql("SELECT id FROM dbqueue.finished_jobs") == [(3,)]
    assert sql("SELECT job_id FROM dbqueue.progress") == [(3,)]
    assert sql("SELECT dbqueue.state_of(1)") == [("succeeded",)]


def test_failed_jobs_stay_unless_keep_failed_is_set(url, engine, sql, prune):
    app, divide = make_app(url)
    old, new = (divide.enqueue(engine, 0).id for _ in range(2))
    drain(app)
    sql("UPDATE dbqueue.jobs SET failed_at = now() - interval '1 year' WHERE id = %s", [old])
    prune()
    assert len(sql("SELECT FROM dbqueue.jobs")) == 2
    prune(keep_failed=3600)
    assert sql("SELECT id FROM dbqueue.jobs") == [(new,)]


def test_without_history_only_a_result_is_kept_and_only_briefly(url, engine, sql, prune):
    app, divide = make_app(url)
    divide.enqueue(engine)
    answer = divide.enqueue(engine, 2, True).id
    drain(app, keep_finished=0)
    prune(keep_finished=0)
    assert sql("SELECT id, result FROM dbqueue.finished_jobs") == [(answer, 0.5)]
    sql("UPDATE dbqueue.finished_jobs SET finished_at = now() - interval '2 minutes'")
    prune(keep_finished=0)
    assert not sql("SELECT FROM dbqueue.finished_jobs UNION ALL SELECT FROM dbqueue.jobs")


def test_pruning_a_failed_member_does_not_turn_its_batch_into_a_success(url, engine, sql, prune):
    app, divide = make_app(url)
    callbacks = {name: divide.set(queue=name).call() for name in ("on_success", "on_failure")}
    app.batch(engine, [divide.call(0)], **callbacks)
    sql("UPDATE dbqueue.jobs SET state = 'failed', failed_at = now()")
    for _ in range(2):  # the first time, the batch has yet to notice the failure
        prune(keep_failed=0)
        drain(app, queues="default")
    assert sql("SELECT queue FROM dbqueue.jobs") == [("on_failure",)]


def test_workers_prune_and_fire_together_under_a_short_statement_timeout(url, sql):
    add_history(sql, 1_000_001, 1_020_000, "30 days")
    # A whole chunk now takes longer than the timeout allows.
    sql("""
        CREATE FUNCTION crawl() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_sleep(0.03); RETURN OLD; END';
        CREATE TRIGGER crawl BEFORE DELETE ON dbqueue.finished_jobs
            FOR EACH ROW WHEN (OLD.id % 100 = 0) EXECUTE FUNCTION crawl()
    """)
    app, divide = make_app(f"{url}{'&' if '?' in url else '?'}options=-cstatement_timeout%3D500")
    app.schedule("tick", "every 1 second", divide.set(queue="ticks").call())
    workers = [dbqueue.Worker(app, queues="default") for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        try:
            list(pool.map(dbqueue.Worker.__enter__, workers))
            eventually(lambda: not sql("SELECT FROM dbqueue.finished_jobs LIMIT 1"), 120)
            eventually(lambda: len(sql("SELECT FROM dbqueue.jobs")) >= 2)
        finally:
            list(pool.map(dbqueue.Worker.stop, workers))
    assert not sql("SELECT FROM dbqueue.jobs GROUP BY meta::text HAVING count(*) > 1")
    receipts = "SELECT sum(upper(run) - lower(run)) FROM dbqueue.receipts, unnest(ids) AS run"
    assert sql(receipts) == [(20_000,)]
    assert sql("SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()") == [
        (0,)
    ]
