"""How many rows each operation reads, with statistics from an empty table and from a full one."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

import psycopg
import pytest

from dbqueue import Concurrency, Rate, Unique
from dbqueue.store import claims, limits
from tests.flow.stepped import ids
from tests.shop import Account

CROWD = 3000  # of each kind
FEW = 400

_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = 'dbqueue'::regnamespace
"""
_CROWD = f"""
    INSERT INTO dbqueue.jobs (
        name, state, blocked_by, concurrency_key, rate_key, unique_key, about, tags, run_at,
        priority, notify)
    SELECT 'crowd', state, blocked_by, concurrency_key, rate_key, kind || n, ARRAY[kind || n],
           ARRAY[kind || n], now() + wait::interval, priority, false
    FROM generate_series(1, {CROWD}) AS n, (VALUES
        ('a', 'blocked', 'concurrency', 'concurrency:limited:hot', NULL, '0', 0),
        ('b', 'blocked', 'rate', NULL, 'rate:metered:hot', '0', 0),
        ('c', 'scheduled', NULL, NULL, NULL, '1 year', -1),
        ('d', 'ready', NULL, 'concurrency:other', 'rate:other', '0', 1),
        ('e', 'failed', NULL, NULL, NULL, '0', 0)
    ) AS kinds (kind, state, blocked_by, concurrency_key, rate_key, wait, priority);
    INSERT INTO dbqueue.finished_jobs (
        id, run_at, enqueued_at, finished_at, priority, attempts, state, queue, name, args, about)
    SELECT -n, now(), now(), now(), 0, 1, 'cancelled', 'default', 'crowd', '{{}}', ARRAY['f' || n]
    FROM generate_series(1, {CROWD}) AS n;
    INSERT INTO dbqueue.dependencies (job_id, position, parent_id, check_at)
    SELECT -n, 0, -n, 'infinity' FROM generate_series(1, {CROWD}) AS n;
    INSERT INTO dbqueue.limits (key, capacity, per, check_at)
    SELECT 'idle' || n, 1, '1 day', now() + '1 day' FROM generate_series(1, {CROWD}) AS n;
    INSERT INTO dbqueue.rate_starts SELECT key, check_at, 0 FROM dbqueue.limits;
"""


@pytest.fixture(params=["empty", "full"])
def crowd(request, sql):
    def fill():
        tables = "jobs", "finished_jobs", "limits", "rate_starts", "dependencies"
        for table in tables:
            sql(f"ALTER TABLE dbqueue.{table} SET (autovacuum_enabled = false)")
        sql("VACUUM ANALYZE")
        sql(_CROWD)
        if request.param == "full":
            sql("ANALYZE")

    return fill


@contextmanager
def reading_few(value, what=""):
    before = value(_READ)
    yield
    assert value(_READ) - before < FEW, what


def test_limits_read_only_the_front_of_a_line(app, engine, stepped, crowd, sql):
    limited = app.job(name="limited", concurrency=Concurrency(2, key="{key}"))(lambda key: None)
    metered = app.job(name="metered", rate=Rate(2, 3600, key="{key}"))(lambda key: None)
    crowd()
    app.pause(engine, "other")
    calls = [job.set(priority=-1).call(key) for job in (limited, metered) for key in ["hot"] * 3]
    app.enqueue_all(engine, calls)
    sql("""INSERT INTO dbqueue.jobs (name, args) VALUES ('limited', '{"key": "cold"}')""")
    worker = stepped()
    db = worker.db
    with db.atomic():
        with reading_few(db.value):
            runs = worker.take(7)
        assert len(runs) == 5
        with reading_few(db.value):
            worker.end(*runs[:2])
            limits.refund_starts(db, "rate:metered:hot", runs[2].claim.at + 3600, 1)
        db.execute("UPDATE dbqueue.limits SET check_at = now() WHERE key LIKE '%hot'")
        with reading_few(db.value):
            limits.advance_lines(db, None, 250)
            claims.promote_due_jobs(db, 1000)
        with reading_few(db.value):
            for first in (*app.jobs(engine, tag="a1"), *app.jobs(engine, tag="b1")):
                db.execute(f"{limits.BY_INDEX}; SELECT dbqueue.park_behind({first.id}, 50)")
        db.execute("DELETE FROM dbqueue.limits WHERE key LIKE 'idle%'")
        with reading_few(db.value):
            assert not claims.has_work_due(db, 0, ["mail"])
    assert app.jobs(engine, name="crowd", state="ready").count() == CROWD + 1


@pytest.mark.parametrize("plans", ["force_custom_plan", "force_generic_plan"])
def test_callers_read_only_the_jobs_that_they_name(app, url, session, crowd, plans):
    @app.job(unique=Unique(key="{account}", replace=True))
    def remind(account: Account) -> None: ...

    session.add(account := Account())
    session.commit()
    crowd()
    later = datetime.now(UTC) + timedelta(hours=2)
    options = f"-c plan_cache_mode={plans}"
    with psycopg.connect(url, prepare_threshold=0, options=options) as db:

        def value(sql):
            return db.execute(sql).fetchone()[0]

        with reading_few(value):
            ref, _ = [remind.set(wait=60, tags="t").enqueue(db, account) for _ in range(2)]
        for filters in ({"name": remind, "about": account}, {"tag": "t"}, {"id": ref}):
            jobs = app.jobs(db, **filters)
            cancelled = app.jobs(db, state="cancelled", **filters)
            acts = [partial(ids, jobs), jobs.count, partial(jobs.reschedule, later)]
            for act in (*acts, jobs.cancel, cancelled.retry):
                with reading_few(value, f"{act} by {filters}"):
                    assert act() in (1, [ref.id])
        with reading_few(value):
            assert app.jobs(db, about=account).delete() == 1
