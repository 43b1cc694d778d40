import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

import dbqueue
from dbqueue import Concurrency, Rate
from dbqueue.running.run import RETURNED, Outcome
from tests.flow.stepped import ids
from tests.shop import Account
from tests.support import eventually


def declare(app, limit=1, name="sync", **rule):
    @app.job(name=name, concurrency=Concurrency(limit, **rule))
    def sync(account: int = 0) -> None: ...

    return sync


def test_each_key_has_its_own_limit(app, engine, stepped, states):
    sync = declare(app, 2, key="{account}")
    app.enqueue_all(engine, map(sync.call, [1, 1, 1, 2, 1, 2]))
    stepped().take()
    assert states() == ["running", "running", "blocked", "running", "blocked", "running"]
    parked = app.jobs(engine, state="blocked")
    assert {(job.blocked_by, job.attempts) for job in parked} == {("concurrency", 0)}


def test_a_group_spans_jobs(app, engine, stepped, states):
    jobs = [declare(app, name=name, key="{account}", group="api") for name in "ab"]
    apart = declare(app, name="c", key="{account}")
    app.enqueue_all(engine, [jobs[0].call(1), jobs[1].call(1), jobs[1].call(2), apart.call(1)])
    stepped().take()
    assert states() == ["running", "blocked", "running", "running"]


def test_jobs_start_by_priority_then_time_then_id(app, engine, stepped):
    sync = declare(app)
    worker = stepped()
    app.enqueue_all(engine, [sync.call()])
    [run] = worker.take()
    early = datetime.now(UTC) - timedelta(hours=1)
    calls = [sync.call(), sync.call(), sync.set(run_at=early).call(), sync.set(priority=-1).call()]
    refs = app.enqueue_all(engine, calls)
    assert worker.take() == []
    for position in (3, 2, 0, 1):
        worker.end(run)
        [run] = worker.take()
        assert run.id == refs[position].id


def test_a_later_job_cannot_overtake_in_another_worker(app, engine, stepped):
    sync = declare(app)
    app.enqueue_all(engine, [sync.call()] * 2)
    slow, quick = stepped(), stepped()
    first, second = slow.claim(1), quick.claim(1)
    assert quick.admit(second) == ["parked"]
    assert slow.admit(first) == ["admitted"]


def test_workers_that_admit_at_once_keep_the_limit(app, engine, stepped, sql, lock_waits):
    sql(f"ALTER DATABASE {engine.url.database} SET default_transaction_isolation = serializable")
    sync = declare(app)
    one, two = stepped(), stepped()
    sync.enqueue(engine)
    first = one.claim()
    with ThreadPoolExecutor() as pool, one.db.atomic():
        assert one.admit(first) == ["admitted"]
        sync.set(priority=-1).enqueue(engine)  # first in line, so only the count can stop it
        second = pool.submit(two.take)
        eventually(lock_waits)
    assert second.result() == []


@pytest.mark.parametrize(
    "outcome",
    [None, Outcome("retried", 60), Outcome("snoozed", 60), Outcome("failed"), Outcome("discarded")],
)
def test_any_end_of_a_run_readies_the_next_without_a_sweep(app, engine, stepped, outcome):
    refs = app.enqueue_all(engine, [declare(app).call()] * 3)
    worker = stepped()
    worker.end(*worker.take(), outcome=outcome)
    assert ids(worker.take()) == [refs[1].id]


def test_a_job_that_is_handed_back_keeps_its_place(app, engine, stepped):
    refs = app.enqueue_all(engine, [declare(app).call()] * 2)
    worker = stepped()
    worker.end(*worker.take(), outcome=RETURNED)
    assert ids(worker.take()) == [refs[0].id]


def test_a_cancelled_holder_keeps_its_slot_until_its_code_stops(app, engine, stepped):
    refs = app.enqueue_all(engine, [declare(app).call()] * 2)
    worker = stepped()
    [run] = worker.take()
    app.jobs(engine, id=run.id).cancel()
    worker.sweep()
    assert worker.take() == []
    worker.end(run)
    assert ids(worker.take()) == [refs[1].id]


@pytest.mark.parametrize("how", ["delete", "plain delete", "cancel and die"])
def test_a_holder_that_vanishes_leaks_no_slot(app, engine, stepped, sql, how):
    refs = app.enqueue_all(engine, [declare(app).call()] * 2)
    holder, other = stepped(), stepped()
    [run] = holder.take()
    if how == "delete":
        app.jobs(engine, id=run.id).delete()
    elif how == "plain delete":
        sql("DELETE FROM dbqueue.jobs WHERE id = %s", [run.id])
    else:
        app.jobs(engine, id=run.id).cancel()
        holder.leave("killed")
    other.sweep()
    assert ids(other.take()) == [refs[1].id]


def test_a_parked_job_that_is_locked_at_its_turn_is_not_forgotten(app, engine, stepped):
    refs = app.enqueue_all(engine, [declare(app).call()] * 2)
    worker = stepped()
    [run] = worker.take()
    with engine.connect() as caller:
        app.jobs(caller, id=refs[1]).cancel()
        worker.end(run)
        worker.sweep()
    worker.sweep()
    assert ids(worker.take()) == [refs[1].id]


def test_a_paused_queue_holds_up_no_job_of_its_key_elsewhere(app, engine, stepped):
    sync = declare(app)
    calls = [sync.call(), sync.set(queue="held").call(), sync.call()]
    refs = app.enqueue_all(engine, calls)
    worker = stepped()
    [run] = worker.take()
    app.pause(engine, "held")
    worker.end(run)
    [run] = worker.take()
    assert run.id == refs[2].id
    worker.end(run)
    worker.sweep()
    app.resume(engine, "held")
    assert ids(worker.take()) == [refs[1].id]


def test_an_idle_key_leaves_no_row_even_while_a_queue_is_paused(app, engine, stepped, sql):
    app.pause(engine, "other")
    app.enqueue_all(engine, map(declare(app, key="{account}").call, range(5)))
    worker = stepped()
    worker.end(*worker.take())
    assert sql("SELECT * FROM dbqueue.limits") == []


def test_a_plain_insert_shares_its_key_with_enqueued_jobs(app, engine, stepped, sql, states):
    declare(app, key="{account}").enqueue(engine, 0)
    for args in ('{"account": 0}', "{}", '{"account": 1}', '{"account": 1}'):
        sql("INSERT INTO dbqueue.jobs (name, args) VALUES ('sync', %s)", [args])
    stepped().take()
    assert states() == ["running", "blocked", "blocked", "running", "blocked"]


def test_a_plain_insert_takes_its_key_from_a_model(app, session, sql, work):
    active, ran = set(), []

    @app.job(name="charge", concurrency=Concurrency(1, key="{account.kind}"))
    def charge(account: Account) -> None:
        active.add(account.id)
        ran.append(sql("SELECT concurrency_key FROM dbqueue.jobs WHERE admitted"))

    session.add_all([Account(id=1), Account(id=2)])
    session.commit()
    for args in ('{"account": 1}', '{"account": 99}', '{"account": "x"}', '{"account": 2}'):
        sql("INSERT INTO dbqueue.jobs (name, args) VALUES ('charge', %s)", [args])
    work(app)
    assert active == {1, 2}
    assert ran == [[("concurrency:charge:plain",)]] * 2
    assert [job.state for job in app.jobs(session)][:2] == ["succeeded", "discarded"]


def test_a_release_may_raise_or_drop_a_limit(app, engine, stepped, states):
    app.enqueue_all(engine, [declare(app).call()] * 6)
    worker = stepped()
    [run] = worker.take()
    declare(app, 3)
    worker.end(run)
    runs = worker.take()
    worker.sweep()
    runs += worker.take()
    assert states() == ["running"] * 3 + ["blocked"] * 2

    del app.declarations["sync"]
    app.job(name="sync")(lambda account=0: None)
    worker.end(*runs)
    assert len(worker.take()) == 2


def test_a_burst_stays_for_a_parked_job_whose_turn_has_come(app, engine, stepped, work, states):
    refs = app.enqueue_all(engine, [declare(app).call()] * 3)
    stepped().take()
    app.jobs(engine, id=refs[0]).delete()
    work(app)
    assert states() == []


@pytest.mark.parametrize("rule", [{"concurrency": Concurrency}, {"rate": partial(Rate, per=60)}])
def test_a_flood_on_one_key_is_parked_without_being_claimed(app, engine, stepped, rule):
    limits = {kind: make(1, key="{account}") for kind, make in rule.items()}
    sync = app.job(name="sync", **limits)(lambda account: None)
    refs = app.enqueue_all(engine, map(sync.call, [1] * 300 + [2] + [1] * 300))
    worker = stepped()
    [first] = worker.take(100)
    assert ids(worker.claim()) == [refs[300].id]
    assert {(job.blocked_by, job.attempts) for job in app.jobs(engine, state="blocked")} == {
        (*rule, 0)
    }
    worker.end(first)
    worker.sweep(after=62)
    assert ids(worker.take()) == [refs[1].id]


def test_a_limit_is_used_in_full(app, engine, work):
    together = threading.Barrier(3, timeout=30)

    @app.job(concurrency=Concurrency(3))
    def meet() -> None:
        together.wait()

    app.enqueue_all(engine, [meet.call()] * 9)
    work(app)
    assert app.jobs(engine, state="succeeded").count() == 9


def test_parked_jobs_take_no_slot_from_other_keys(app, engine):
    other_ran = threading.Event()

    @app.job(concurrency=Concurrency(1, key="{account}"))
    def sync(account: int) -> None:
        other_ran.wait(30) if account == 1 else other_ran.set()

    app.enqueue_all(engine, map(sync.call, [1] * 500 + [2]))
    with dbqueue.Worker(app, threads=2):
        assert other_ran.wait(20)
