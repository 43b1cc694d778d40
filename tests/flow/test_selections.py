import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import text

import dbqueue
from dbqueue import Call, selection
from dbqueue.running.run import Outcome
from dbqueue.store import workflows
from tests.flow.stepped import ids
from tests.shop import Account
from tests.support import eventually

LATER = datetime.now(UTC) + timedelta(days=1)
STATES = ["succeeded", "discarded", "failed", "running", "cancelled", "blocked", "scheduled"]


@pytest.fixture
def one_of_each(app, engine, stepped):
    """A job in each state, named after it. The refs are by that name."""
    refs = {state: app.enqueue_all(engine, [Call(state)])[0] for state in STATES[:5]}
    worker = stepped()
    outcomes = [None, Outcome("discarded"), Outcome("failed")]
    for run, outcome in zip(worker.claim(4), outcomes, strict=False):
        worker.end(run, outcome=outcome)
    app.jobs(engine, name="cancelled").cancel()
    calls = [Call("blocked", after=refs["running"]), Call("scheduled", wait=60), Call("ready")]
    refs |= dict(zip([call.name for call in calls], app.enqueue_all(engine, calls), strict=True))
    assert all(job.state == job.name for job in app.jobs(engine))
    return refs


def changed(app, engine):
    return {job.name: job.state for job in app.jobs(engine) if job.name != job.state}


def test_filters_find_jobs_in_both_tables(app, session, work):
    @app.job(name="remind", aliases=["nudge"])
    def remind(accounts: list[Account]) -> None: ...

    session.add_all([ann := Account(), bob := Account()])
    done = remind.set(tags=["a", "b"]).enqueue(session, [ann, bob])
    session.commit()
    work(app)
    waiting = remind.set(queue="low", tags="a").enqueue(session, [ann])
    [old, other] = app.enqueue_all(session, [Call("nudge"), Call("other")])

    def found(**filters):
        jobs = app.jobs(session, **filters)
        assert jobs.count() == len(ids(jobs))
        return ids(jobs)

    assert found() == ids([done, waiting, old, other])
    assert found(id=[other.id, done, 2**70]) == ids([done, other])
    assert found(name=remind) == found(name="nudge") == ids([done, waiting, old])
    assert found(queue="low") == found(about=ann, state=" Ready") == [waiting.id]
    assert found(tag="a") == found(about=ann) == ids([done, waiting])
    assert found(tag=["a", "b"]) == found(about=[ann, bob]) == found(state="succeeded") == [done.id]
    assert found(id=[]) == found(name=[]) == found(about=Account()) == found(name="'; --") == []


def test_a_users_reminders_are_cancelled_in_the_commit_that_deactivates_them(app, session, engine):
    @app.job
    def remind(account: Account) -> None: ...

    session.add_all([ann := Account(), bob := Account()])
    app.enqueue_all(session, map(remind.set(run_at=LATER).call, [ann, ann, bob]))
    session.commit()
    for end, cancelled in ((session.rollback, 0), (session.commit, 2)):
        assert app.jobs(session, name=remind, about=ann).cancel() == 2
        assert app.jobs(engine, state="cancelled").count() == 0
        end()
        assert app.jobs(engine, state="cancelled").count() == cancelled


def test_cancel_ends_what_is_unfinished_once(app, engine, one_of_each):
    assert [app.jobs(engine).cancel(everything=True) for _ in range(2)] == [5, 0]
    ended = ["failed", "blocked", "scheduled", "ready"]
    assert changed(app, engine) == dict.fromkeys(ended, "cancelled")


def test_retry_takes_only_failed_jobs_unless_others_are_named(app, engine, one_of_each):
    assert app.jobs(engine, queue="default").retry() == 1
    assert changed(app, engine) == {"failed": "ready"}
    assert app.jobs(engine, id=one_of_each.values()).retry() == 3
    back = ["failed", "discarded", "cancelled", "scheduled"]
    assert changed(app, engine) == dict.fromkeys(back, "ready")
    assert {job.attempts for job in app.jobs(engine, state="ready")} == {0}


def test_reschedule_moves_only_waiting_jobs_and_frees_none_from_parents(app, engine, one_of_each):
    assert app.jobs(engine, everything=True).reschedule(LATER) == 3
    assert changed(app, engine) == {"ready": "scheduled"}
    moved = [job.name for job in app.jobs(engine) if job.run_at == LATER]
    assert moved == ["blocked", "scheduled", "ready"]
    app.jobs(engine, everything=True).reschedule(datetime.now(UTC) - timedelta(hours=1))
    assert changed(app, engine) == {"scheduled": "ready"}


def test_delete_empties_both_tables(app, engine, one_of_each):
    assert app.jobs(engine).delete(everything=True) == len(one_of_each)
    assert app.jobs(engine).count() == 0


@pytest.mark.parametrize("cancel", ["parent", "child"])
def test_a_retried_child_does_not_run_before_its_parent(app, engine, stepped, states, cancel):
    [parent] = app.enqueue_all(engine, [Call("parent")])
    [child] = app.enqueue_all(engine, [Call("child", after=parent)])
    worker = stepped()
    app.jobs(engine, name=cancel).cancel()
    workflows.resolve_dependencies(worker.db, 10)
    assert app.get(engine, child).state == "cancelled"

    app.jobs(engine, state="cancelled").retry()
    workflows.resolve_dependencies(worker.db, 10)
    assert states() == ["ready", "blocked"]
    worker.end(*worker.claim())
    workflows.announce_ends(worker.db, [parent.id])
    workflows.resolve_dependencies(worker.db, 10)
    assert ids(worker.claim()) == [child.id]


def test_a_child_that_is_retried_without_its_parent_is_cancelled_again(app, engine, work):
    [parent] = app.enqueue_all(engine, [Call("parent")])
    [child] = app.enqueue_all(engine, [Call("child", after=parent)])
    app.jobs(engine, id=[parent, child]).cancel()
    assert app.jobs(engine, id=child).retry() == 1
    work(app)
    job = app.get(engine, child)
    assert (job.state, job.started_at) == ("cancelled", None)


def test_a_job_from_the_history_is_under_its_limit_again(app, engine, stepped, states):
    sync = app.job(name="sync", concurrency=dbqueue.Concurrency(1))(lambda: None)
    app.enqueue_all(engine, [sync.call()] * 2)
    app.jobs(engine, name=sync).cancel()
    app.jobs(engine, state="cancelled").retry()
    stepped().take()
    assert states() == ["running", "blocked"]


@pytest.mark.parametrize("verb", ["cancel", "delete", "reschedule"])
def test_no_worker_takes_a_job_while_it_is_being_changed(app, isolated, stepped, verb):
    [ref] = app.enqueue_all(isolated, [Call("text")])
    worker = stepped()
    with isolated.begin() as caller:
        assert getattr(app.jobs(caller, id=ref), verb)(*[LATER] * (verb == "reschedule")) == 1
        assert worker.claim() == []
    assert worker.claim() == []


def test_a_cancel_that_meets_a_claim_reaches_the_run(app, engine, stepped, lock_waits):
    [ref] = app.enqueue_all(engine, [Call("text")])
    worker = stepped()
    with ThreadPoolExecutor() as pool, worker.db.atomic():
        [run] = worker.claim()
        cancelled = pool.submit(app.jobs(engine, id=ref).cancel)
        eventually(lock_waits)
    assert cancelled.result() == 1
    worker.end(run)
    assert app.get(engine, ref).state == "cancelled"


@pytest.mark.parametrize("verb", ["cancel", "delete", "retry", "reschedule"])
def test_selections_that_overlap_do_not_deadlock(app, engine, sql, lock_waits, verb):
    # The index of scheduled jobs has these in the opposite order to that of their tag.
    calls = [Call("job", run_at=LATER - timedelta(seconds=n), tags="t") for n in range(3)]
    refs = app.enqueue_all(engine, calls)

    def change(**filters):
        with engine.begin() as caller:
            caller.execute(text("SET LOCAL enable_seqscan = off"))
            caller.execute(text(f"SET LOCAL enable_bitmapscan = {'tag' in filters}"))
            jobs = app.jobs(caller, state="scheduled", **filters)
            return jobs.reschedule(LATER) if verb == "reschedule" else getattr(jobs, verb)()

    with ThreadPoolExecutor() as pool, engine.connect() as holder:
        app.jobs(holder, id=refs[1]).cancel()
        changes = [pool.submit(change, tag="t"), pool.submit(change)]
        eventually(lambda: lock_waits() == 2)
    assert max(each.result() for each in changes) == 3


def test_cancelling_stops_running_jobs_and_refuses_their_commit(app, session, engine):
    started = threading.Semaphore(0)

    @app.job
    def slow() -> None:
        job = dbqueue.current()
        job.session.add(Account())
        job.session.flush()
        started.release()
        eventually(lambda: job.stopping)

    @app.job
    async def endless() -> None:
        started.release()
        await asyncio.Event().wait()

    app.enqueue_all(engine, [slow.call(), endless.call()])
    with dbqueue.Worker(app):
        assert started.acquire(timeout=30) and started.acquire(timeout=30)
        assert app.jobs(engine, state="running").cancel() == 2
        eventually(lambda: app.jobs(engine, state="cancelled").count() == 2, timeout=20)
    assert session.query(Account).count() == 0


def test_iterating_reads_page_by_page_and_survives_changes(app, engine, monkeypatch):
    monkeypatch.setattr(selection, "IDS_A_QUERY", 7)
    monkeypatch.setattr(selection, "JOBS_A_QUERY", 3)
    refs = app.enqueue_all(engine, [Call("text")] * 21)
    with engine.begin() as caller:
        seen = []
        for job in app.jobs(caller, state="ready"):
            seen.append(job.id)
            app.jobs(caller, id=[job.id, refs[4].id, refs[15].id]).cancel()
    assert seen == [ref.id for n, ref in enumerate(refs) if n not in (4, 15)]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda jobs: jobs(name=None), "is None"),
        (lambda jobs: jobs(tag=[]), "is empty"),
        (lambda jobs: jobs(state="faild"), "failed"),
        (lambda jobs: jobs(queues="x"), "queue"),
        (lambda jobs: jobs(id="1"), "must be an int"),
        (lambda jobs: jobs(id=Account(id=1)), "must be an int"),
        (lambda jobs: jobs(about=1), "model's instance"),
        (lambda jobs: jobs().cancel(), "everything=True"),
        (lambda jobs: jobs().retry(), "everything=True"),
        (lambda jobs: jobs().delete(), "everything=True"),
        (lambda jobs: jobs().reschedule(LATER), "everything=True"),
        (lambda jobs: jobs(id=1).reschedule(datetime(2030, 1, 1)), "time zone"),
    ],
)
def test_a_wrong_selection_is_refused_before_any_sql(act, message):
    with pytest.raises(dbqueue.Error, match=message):
        act(lambda **filters: dbqueue.App().jobs(object(), **filters))
