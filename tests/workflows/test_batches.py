import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

import dbqueue
from dbqueue.store import workflows
from dbqueue.store.connection import Connection
from tests.support import eventually


@pytest.fixture
def batch_of(app, engine, note):
    def make(texts, db=engine):
        callbacks = {f"on_{kind}": note.call(kind) for kind in ("success", "failure", "finish")}
        return app.batch(db, (note.call(each) for each in texts), **callbacks)

    return make


def counts(batch, engine):
    status = batch.status(engine)
    return status.total, status.pending, status.failed, status.finished


def test_callbacks_follow_the_members(batch_of, engine, run, marks):
    batch = batch_of(["a", "b", "discard"])
    assert counts(batch, engine) == (3, 3, 0, 0)
    run()
    assert (set(marks()[:2]), sorted(marks()[2:])) == ({"a", "b"}, ["finish", "success"])
    assert counts(batch, engine) == (3, 0, 0, 3)


def test_an_empty_batch_ends_at_once(app, batch_of, engine):
    batch_of([])
    assert sorted(job.args["text"] for job in app.jobs(engine)) == ["finish", "success"]


def test_success_comes_after_a_manual_retry_and_nothing_fires_twice(
    batch_of, note, engine, run, marks
):
    batch = batch_of(["broken", "broken", "a"])
    run()
    assert sorted(marks()) == ["a", "failure", "finish"]
    assert counts(batch, engine) == (3, 0, 2, 1)
    assert batch.retry(engine) == 2
    run()
    assert sorted(marks()) == ["a", "failure", "finish"]
    note.broken.clear()
    batch.retry(engine)
    run()
    assert marks()[3:] == ["broken", "broken", "success"]


@pytest.mark.parametrize("verb", ["cancel", "delete"])
@pytest.mark.parametrize("state", ["ready", "failed"])
def test_a_removed_member_counts_as_finished(app, batch_of, engine, work, marks, verb, state):
    batch = batch_of(["broken"])
    if state == "failed":
        work()
    assert getattr(app.jobs(engine, batch=batch, state=state), verb)() == 1
    work()
    assert sorted(marks()) == ["failure"] * (state == "failed") + ["finish", "success"]


@pytest.mark.parametrize("verb", ["retry", "cancel", "delete"])
def test_a_failure_counts_though_it_is_gone_before_any_sweep(
    app, batch_of, note, engine, work, marks, monkeypatch, verb
):
    batch = batch_of(["broken"])
    with monkeypatch.context() as patch:
        patch.setattr(workflows, "settle_batches", lambda db, ids: False)
        work()
    note.broken.clear()
    assert getattr(app.jobs(engine, batch=batch), verb)() == 1
    work()
    assert sorted(set(marks()) - {"broken"}) == ["failure", "finish", "success"]


def test_a_cancelled_batch_finishes_without_success(batch_of, engine, run, marks):
    batch = batch_of(["a", "b"])
    assert batch.cancel(engine) == 2
    run()
    assert marks() == ["finish"]
    assert batch.status(engine).cancelled_at is not None


def test_a_rollback_drops_the_batch(app, batch_of, engine):
    with Session(engine) as session:
        batch = batch_of(["a"], session)
    assert app.jobs(engine).count() == 0
    with pytest.raises(dbqueue.JobNotFound):
        batch.status(engine)


def test_jobs_fan_out_and_callbacks_know_their_batch(app, note, engine, run, marks):
    @app.job
    async def report() -> None:
        job = dbqueue.current()
        status = await job.batch.astatus(job.async_session)
        await note.aenqueue(job.async_session, f"{status.name}: {status.finished}")

    @app.job
    def fan_out() -> None:
        calls = map(note.call, "ab")
        app.batch(dbqueue.current().session, calls, name="def", on_success=report.call())

    @app.job
    async def fan_out_async() -> None:
        async def calls():
            for each in "cde":
                yield note.call(each)

        session = dbqueue.current().async_session
        await app.abatch(session, calls(), name="async", on_success=report.call())

    app.enqueue_all(engine, [fan_out.call(), fan_out_async.call()])
    run()
    assert sorted(marks()) == ["a", "async: 3", "b", "c", "d", "def: 2", "e"]


def test_a_batch_is_made_in_bounded_memory(app, note, engine, monkeypatch):
    monkeypatch.setattr("dbqueue.enqueue.JOBS_A_STATEMENT", 100)

    def peak(size):
        tracemalloc.start()
        try:
            app.batch(engine, (note.call("x" * 200) for _ in range(size)))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small = peak(1000)
    assert peak(10_000) < 2 * small


@pytest.mark.parametrize("error", [ZeroDivisionError(), DBAPIError("", (), Exception("elsewhere"))])
def test_an_iterable_that_raises_leaves_nothing(app, note, engine, sql, monkeypatch, error):
    monkeypatch.setattr("dbqueue.enqueue.JOBS_A_STATEMENT", 2)

    def calls():
        yield from map(note.call, "abcde")
        raise error

    with Session(engine) as session, session.begin(), pytest.raises(type(error)):
        app.batch(session, calls())
    assert sql("SELECT id FROM dbqueue.jobs UNION SELECT id FROM dbqueue.batches") == []


def test_an_iterable_that_commits_loses_no_callback(batch_of, engine, work, marks):
    def texts():
        session.commit()
        work()
        yield "a"

    with Session(engine) as session:
        batch_of(texts(), session)
        session.commit()
    work()
    assert (marks()[0], sorted(marks()[1:])) == ("a", ["finish", "success"])


def test_members_finish_while_the_batchs_row_is_locked(batch_of, app, engine, marks):
    batch_of(["a", "b", "broken"])
    with dbqueue.Worker(app, queues="other"), engine.connect() as holder:
        holder.execute(text("SELECT FROM dbqueue.batches FOR UPDATE"))
        with dbqueue.Worker(app):
            eventually(lambda: app.jobs(engine, state=["succeeded", "failed"]).count() == 3)
            holder.rollback()
            eventually(lambda: sorted(marks()) == ["a", "b", "failure", "finish"])


def test_workers_that_settle_together_enqueue_each_callback_once(app, batch_of, url, engine):
    ids = [batch_of(["a"]).id for _ in range(40)]
    app.jobs(engine, state="ready").delete()
    together = threading.Barrier(4)

    def settle(_):
        with Connection(url, "dbqueue") as db:
            for id in ids:
                together.wait(30)
                workflows.settle_batches(db, [id])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(settle, range(4)))
    assert (
        sorted(job.args["text"] for job in app.jobs(engine)) == ["finish"] * 40 + ["success"] * 40
    )


def test_the_last_two_members_may_commit_together(app, engine, note, marks):
    together = threading.Barrier(2)

    @app.job
    def member() -> None:
        dbqueue.current().session.execute(text("SELECT 1"))
        together.wait(30)

    with dbqueue.Worker(app, threads=1), dbqueue.Worker(app, threads=1):
        app.batch(engine, [member.call(), member.call()], on_success=note.call("success"))
        assert eventually(marks) == ["success"]


def test_wrong_calls_are_refused(app, note, engine):
    with pytest.raises(TypeError, match=r"f\.call"):
        app.batch(engine, [], on_finish=note)
    with pytest.raises(ValueError, match="after"):
        app.batch(engine, [], on_finish=note.set(after=1).call("a"))
    with pytest.raises(TypeError, match="list of calls"):
        app.batch(engine, note.call("a"))


def test_a_batch_that_is_still_being_filled_releases_no_child(app, note, engine, work, sql):
    children = []

    def calls():
        session.commit()
        [(id,)] = sql("SELECT id FROM dbqueue.batches")
        children.append(note.set(after=dbqueue.Batch(app, id)).enqueue(engine, "child"))
        work()
        yield note.call("broken")

    with Session(engine) as session:
        app.batch(session, calls())
        session.commit()
    work()
    assert app.get(engine, children[0]).state == "blocked"


def test_members_that_commit_while_their_batch_is_being_settled_count(
    app, batch_of, engine, db, sql
):
    def texts():
        session.commit()
        yield "a"

    waits = """SELECT FROM pg_stat_activity
               WHERE datname = current_database() AND wait_event_type = 'Lock'"""
    with ThreadPoolExecutor() as pool, Session(engine) as session:
        batch = batch_of(texts(), session)
        # This stops the sweep between its look at the members and its lock on the batch.
        session.execute(text("LOCK dbqueue.batches IN EXCLUSIVE MODE"))
        settled = pool.submit(workflows.settle_batches, db, [batch.id])
        eventually(lambda: sql(waits))
        session.commit()
    assert not settled.result()
    assert [job.args["text"] for job in app.jobs(engine)] == ["a"]


def test_members_callbacks_and_children_are_never_merged_into_a_twin(app, engine):
    sync = app.job(name="sync", unique=True)(lambda: None)
    twin = sync.enqueue(engine)
    batch = app.batch(engine, [sync.call(), sync.call()])
    app.batch(engine, [], on_success=sync.call())
    assert not sync.set(after=batch).enqueue(engine).duplicate
    assert (batch.status(engine).pending, app.jobs(engine).count()) == (2, 5)
    assert sync.enqueue(engine).id == twin.id
