import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import text

import dbqueue
from dbqueue import Concurrency, Unique
from dbqueue.running.run import RETURNED, Outcome
from tests.flow.stepped import ids
from tests.support import eventually


def declare(app, unique=True, **options):
    @app.job(name="sync", unique=unique, **options)
    def sync(account: int, note: str = "") -> None: ...

    return sync


def test_equal_arguments_give_one_job_however_they_are_passed(app, engine):
    sync = declare(app)
    first = sync.enqueue(engine, 1)
    twins = [sync.enqueue(engine, account=1), sync.enqueue(engine, 1, note="")]
    other = sync.enqueue(engine, 1, note="x")
    assert [(ref.id, ref.duplicate) for ref in twins] == [(first.id, True)] * 2
    assert not first.duplicate and not other.duplicate
    assert app.jobs(engine).count() == 2


def test_a_key_function_keeps_tenants_apart(url, engine):
    tenant = ContextVar("tenant")
    app = dbqueue.App(url, context=[tenant])
    sync = declare(app, Unique(key=lambda account: (tenant.get(), account)))
    duplicates = []
    for name in "aba":
        tenant.set(name)
        duplicates.append(sync.enqueue(engine, 1).duplicate)
    assert duplicates == [False, False, True]


def test_a_twin_keeps_its_own_arguments_and_time(app, engine):
    sync = declare(app, Unique(key="{account}"))
    first = sync.set(wait=60).enqueue(engine, 1, "old")
    before = app.get(engine, first)
    assert sync.enqueue(engine, 1, "new").duplicate
    assert app.get(engine, first) == before


def test_replace_takes_the_newer_arguments_and_time(app, engine):
    sync = declare(app, Unique(key="{account}", replace=True))
    later = datetime.now(UTC) + timedelta(hours=1)
    first = sync.enqueue(engine, 1, "old")
    assert sync.set(run_at=later).enqueue(engine, 1, "new").id == first.id
    job = app.get(engine, first)
    assert (job.args["note"], job.run_at, job.state) == ("new", later, "scheduled")
    sync.enqueue(engine, 1, "now")
    assert app.get(engine, first).state == "ready"


def test_debounce_puts_the_job_off_up_to_max_wait(app, engine, sql):
    sync = declare(app, Unique(key="{account}", debounce=60, max_wait=300))
    ref = sync.enqueue(engine, 1, "a")
    first = app.get(engine, ref)
    assert 60 <= (first.run_at - first.enqueued_at).total_seconds() < 70
    sync.enqueue(engine, 1, "b")
    assert app.get(engine, ref).run_at > first.run_at

    sql("UPDATE dbqueue.jobs SET enqueued_at = enqueued_at - interval '280 seconds'")
    sync.enqueue(engine, 1, "c")
    last = app.get(engine, ref)
    assert (last.args["note"], last.run_at) == ("c", last.enqueued_at + timedelta(seconds=300))


@pytest.mark.parametrize(("replace", "note"), [(False, "a"), (True, "c")])
def test_a_bulk_enqueue_finds_twins_inside_and_outside(app, engine, replace, note):
    sync = declare(app, Unique(key="{account}", replace=replace))
    outside = sync.enqueue(engine, 2)
    plain = dbqueue.Call("plain")
    calls = [sync.call(1, "a"), plain, sync.call(2), sync.call(1, "b"), plain, sync.call(1, "c")]
    refs = app.enqueue_all(engine, calls)
    assert [ref.duplicate for ref in refs] == [False, False, True, True, False, True]
    assert refs[0].id == refs[3].id == refs[5].id < refs[1].id < refs[4].id
    assert refs[2].id == outside.id
    assert app.get(engine, refs[0]).args["note"] == note


@pytest.mark.parametrize("outcome", [RETURNED, Outcome("retried", 0), Outcome("snoozed", 9), None])
def test_a_started_job_does_not_count_and_may_return_beside_its_twin(
    app, engine, stepped, states, outcome
):
    sync = declare(app)
    sync.enqueue(engine, 1)
    worker = stepped()
    [run] = worker.claim()
    second = sync.enqueue(engine, 1)
    assert not second.duplicate
    worker.end(run, outcome=outcome) if outcome else worker.leave("killed")
    assert len(states()) == 2 and "running" not in states()
    assert sync.enqueue(engine, 1).id == second.id


@pytest.mark.parametrize("verb", ["cancel", "delete"])
def test_a_job_that_is_gone_frees_its_key(app, engine, verb):
    sync = declare(app)
    getattr(app.jobs(engine, id=sync.enqueue(engine, 1)), verb)()
    assert not sync.enqueue(engine, 1).duplicate


@pytest.mark.parametrize("replace", [False, True])
def test_a_twin_cannot_start_before_the_caller_commits(app, isolated, stepped, replace):
    sync = declare(app, Unique(replace=replace))
    first = sync.enqueue(isolated, 1)
    worker = stepped()
    with isolated.begin() as caller:
        assert sync.enqueue(caller, 1).id == first.id
        assert worker.claim() == []
    assert ids(worker.claim()) == [first.id]


def test_duplicates_neither_wait_for_nor_abort_each_other(app, isolated):
    sync = declare(app)
    first = sync.enqueue(isolated, 1)
    with isolated.begin() as one, isolated.begin() as two:
        assert {sync.enqueue(caller, 1).id for caller in (one, two, one, two)} == {first.id}


def test_a_parked_job_has_not_started(app, engine, stepped):
    sync = declare(app, concurrency=Concurrency(1))
    refs = [sync.enqueue(engine, account) for account in (1, 2)]
    assert ids(stepped().take()) == [refs[0].id]
    assert sync.enqueue(engine, 2).id == refs[1].id
    assert not sync.enqueue(engine, 1).duplicate


@pytest.mark.parametrize("replace", [False, True])
def test_a_twin_that_awaits_admission_is_held_too(app, engine, stepped, replace):
    sync = declare(app, Unique(key="{account}", replace=replace), concurrency=Concurrency(1))
    ref = sync.enqueue(engine, 1, "old")
    worker = stepped()
    [run] = worker.claim()
    with engine.begin() as caller:
        assert sync.enqueue(caller, 1, "new").id == ref.id
        assert worker.admit([run]) == ["unseated"]
    worker.end(run, outcome=RETURNED)
    [again] = worker.take()
    assert again.attempt == 1
    assert app.get(engine, ref).args["note"] == ("new" if replace else "old")


def test_when_the_first_of_two_rolls_back_the_second_inserts(app, isolated, lock_waits):
    sync = declare(app)
    with ThreadPoolExecutor() as pool, isolated.connect() as first:
        sync.enqueue(first, 1)
        second = pool.submit(sync.enqueue, isolated, 1)
        eventually(lock_waits)
        first.rollback()
    assert not second.result().duplicate
    assert ids(app.jobs(isolated)) == [second.result().id]


def test_when_the_first_of_two_commits_the_second_survives(app, isolated, lock_waits):
    sync = declare(app)
    with ThreadPoolExecutor() as pool, isolated.begin() as first:
        sees_commits = first.get_isolation_level() == "READ COMMITTED"
        ref = sync.enqueue(first, 1)
        second = pool.submit(sync.enqueue, isolated, 1)
        eventually(lock_waits)
    assert second.result().duplicate == (second.result().id == ref.id) == sees_commits
    assert app.get(isolated, second.result()).state == "ready"


@pytest.mark.parametrize("replace", [False, True])
def test_a_twin_that_started_since_the_snapshot_is_no_twin(app, isolated, stepped, replace):
    sync = declare(app, Unique(replace=replace))
    sync.enqueue(isolated, 1)
    with isolated.begin() as caller:
        caller.execute(text("SELECT 1"))
        stepped().claim()
        ref = sync.enqueue(caller, 1)
    assert not ref.duplicate and app.get(isolated, ref).state == "ready"


def test_a_twin_outside_the_snapshot_costs_only_that_key(app, engine):
    sync = declare(app)
    seen = sync.enqueue(engine, 1)
    with engine.execution_options(isolation_level="REPEATABLE READ").begin() as caller:
        caller.execute(text("SELECT 1"))
        sync.enqueue(engine, 2)
        refs = app.enqueue_all(caller, map(sync.call, [1, 2, 3, 2]))
    assert [ref.duplicate for ref in refs] == [True, False, False, True]
    assert (refs[0].id, refs[1].id) == (seen.id, refs[3].id)
    assert sync.enqueue(engine, 3).id == refs[2].id


@pytest.mark.parametrize("replace", [False, True])
def test_callers_with_different_keys_never_abort_each_other(app, isolated, replace):
    sync = declare(app, Unique(replace=replace))
    app.enqueue_all(isolated, map(sync.call, [1, 2]))
    with isolated.begin() as one, isolated.begin() as two:
        assert sync.enqueue(one, 1).duplicate and sync.enqueue(two, 2).duplicate
        sync.enqueue(one, 3)
        sync.enqueue(two, 4)
    assert app.jobs(isolated).count() == 4


def test_callers_that_cross_keys_both_commit(app, isolated):
    sync = declare(app)

    def cross(caller, account):
        ref = sync.enqueue(caller, account)
        caller.commit()
        return ref

    with ThreadPoolExecutor() as pool, isolated.connect() as one, isolated.connect() as two:
        sync.enqueue(one, 1)
        sync.enqueue(two, 2)
        crossing = [pool.submit(cross, one, 2), pool.submit(cross, two, 1)]
        refs = [future.result() for future in crossing]
    assert [app.get(isolated, ref).args["account"] for ref in refs] == [2, 1]


def test_bulk_enqueues_in_opposite_orders_leave_no_extra_jobs(app, engine, lock_waits):
    sync = declare(app)
    with ThreadPoolExecutor() as pool, engine.connect() as gate:
        sync.enqueue(gate, 2)
        bulks = [
            pool.submit(app.enqueue_all, engine, map(sync.call, accounts))
            for accounts in ([1, 2, 3], [3, 2, 1])
        ]
        eventually(lambda: lock_waits() == 2)
        gate.rollback()
    assert ids(bulks[0].result()) == ids(bulks[1].result())[::-1]
    assert app.jobs(engine).count() == 3


def test_a_lock_timeout_gives_an_extra_job_and_no_error(app, engine):
    sync = declare(app)
    with engine.begin() as holder, engine.begin() as caller:
        sync.enqueue(holder, 1)
        caller.execute(text("SET LOCAL lock_timeout = '20ms'"))
        assert not sync.enqueue(caller, 1).duplicate
    assert app.jobs(engine).count() == 2


@pytest.mark.parametrize("replace", [False, True])
def test_every_event_is_seen_by_its_job_while_workers_claim(app, isolated, sql, states, replace):
    sql("CREATE TABLE events (id serial, account int)")
    seen = {}

    @app.job(unique=Unique(replace=replace))
    def sync(account: int) -> None:
        rows = sql("SELECT id FROM events WHERE account = %s", [account])
        seen[dbqueue.current().id] = {id for (id,) in rows}

    start = threading.Barrier(4)

    def produce(_):
        start.wait()
        for n in range(30):
            with isolated.begin() as caller:
                insert = text("INSERT INTO events (account) VALUES (:n) RETURNING id")
                made = caller.scalar(insert, {"n": n % 2}), sync.enqueue(caller, n % 2)
            yield made

    with dbqueue.Worker(app), dbqueue.Worker(app), ThreadPoolExecutor(4) as pool:
        made = [each for part in pool.map(list, map(produce, range(4))) for each in part]
        eventually(lambda: not states())
    assert all(event in seen[ref.id] for event, ref in made)
    assert len(seen) == sum(not ref.duplicate for _, ref in made)
