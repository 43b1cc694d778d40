from datetime import date, timedelta

import pytest
from sqlalchemy import text
from sqlalchemy.orm import Session

import dbqueue
from dbqueue.store import pruning, workflows
from tests.workflows.marks import amark, mark


def resolve(db):
    while workflows.resolve_dependencies(db, 1000)[1]:
        pass


def check_all_now(db):
    db.execute("UPDATE dbqueue.dependencies SET check_at = now()")
    resolve(db)


def test_a_diamond_over_jobs_and_a_batch_runs_in_order(app, note, engine, run, marks):
    top = note.set(priority=9).enqueue(engine, "top")
    left = note.set(after=top, priority=5).enqueue(engine, "side")
    right = app.batch(engine, [note.set(after=[top], priority=5).call("side")] * 2)
    bottom = note.set(after=[left, right, left]).enqueue(engine, "bottom")
    assert app.get(engine, bottom).state == "blocked"
    run()
    assert marks() == ["top", "side", "side", "side", "bottom"]


def test_a_child_reads_its_parents_results(app, note, engine, run, marks):
    @app.job
    def day(n: int) -> date:
        return date(2030, 1, n)

    @app.job
    def child() -> None:
        mark(dbqueue.current().parent_results())

    @app.job
    async def async_child() -> None:
        amark(await dbqueue.current().parent_results())

    first, second = app.enqueue_all(engine, [day.call(1), day.call(2)])
    parents = [second, note.enqueue(engine, "none"), app.batch(engine, []), first]
    app.enqueue_all(engine, [job.set(after=parents).call() for job in (child, async_child)])
    run()
    assert marks()[1:] == [str([date(2030, 1, 2), None, None, date(2030, 1, 1)])] * 2


@pytest.mark.parametrize("kind", ["job", "batch"])
def test_a_failed_parent_blocks_until_it_is_retried(app, note, engine, run, marks, kind):
    call = note.call("broken")
    parent = app.batch(engine, [call]) if kind == "batch" else app.enqueue_all(engine, [call])
    child = note.set(after=parent).enqueue(engine, "child")
    run()
    assert app.get(engine, child).state == "blocked"
    note.broken.clear()
    app.jobs(engine, state="failed").retry()
    run()
    assert marks() == ["broken", "child"]


@pytest.mark.parametrize("end", ["cancelled", "discarded", "deleted"])
def test_a_dropped_parent_cancels_all_below_it(app, note, engine, db, work, marks, end):
    parent = note.enqueue(engine, "discard")
    child = note.set(after=parent).enqueue(engine, "child")
    grandchild = note.set(after=child).enqueue(engine, "grandchild")
    resolve(db)
    if end != "discarded":
        getattr(app.jobs(engine, id=parent), "cancel" if end == "cancelled" else "delete")()
    work()
    assert [app.get(engine, ref).state for ref in (child, grandchild)] == ["cancelled"] * 2
    assert app.get(engine, child).errors[0].message == f"its parent, job {parent.id}, was {end}"
    assert marks() == []


def test_a_cancelled_batch_cancels_its_child(app, note, engine, run):
    batch = app.batch(engine, [note.call("a")])
    child = note.set(after=batch).enqueue(engine, "child")
    batch.cancel(engine)
    run()
    assert app.get(engine, child).state == "cancelled"


def test_a_child_that_is_brought_back_waits_again(app, note, engine, work, marks):
    parent = note.set(priority=9).enqueue(engine, "parent")
    child = note.set(after=parent).enqueue(engine, "child")
    app.jobs(engine, id=parent).cancel()
    work()
    assert app.jobs(engine, id=[parent, child]).retry() == 2
    work()
    assert marks() == ["parent", "child"]


def test_a_child_keeps_its_own_time(app, note, engine, run):
    child = note.set(after=note.enqueue(engine, "a"), wait=timedelta(hours=1)).enqueue(engine, "b")
    run()
    assert app.get(engine, child).state == "scheduled"


@pytest.mark.parametrize("keep", [0, 3600])
def test_a_parent_may_end_while_its_child_is_uncommitted(note, engine, work, marks, keep):
    parent = note.enqueue(engine, "parent")
    with Session(engine) as session, session.begin():
        note.set(after=parent).enqueue(session, "child")
        work(keep_finished=keep)
    work()
    assert marks() == ["parent", "child"]


@pytest.mark.parametrize("kind", ["job", "batch"])
@pytest.mark.parametrize(("end", "state"), [("commit", "succeeded"), ("rollback", "cancelled")])
def test_a_child_may_commit_before_its_parent(app, note, engine, db, work, kind, end, state):
    with Session(engine) as session:
        calls = [note.call("parent")]
        parent = app.batch(session, calls) if kind == "batch" else app.enqueue_all(session, calls)
        child = note.set(after=parent).enqueue(engine, "child")
        resolve(db)
        assert app.get(engine, child).state == "blocked"
        getattr(session, end)()
    check_all_now(db)
    work()
    assert app.get(engine, child).state == state


def test_pruning_strands_no_child(app, note, engine, db, work, marks, sql):
    parents = [note.enqueue(engine, "a"), app.batch(engine, [note.call("a")])]
    work()
    sql("UPDATE dbqueue.batches SET closed_at = now() - interval '1 year'")
    pruning.prune_history(db, 0, 100)
    pruning.prune_leftovers(db, 0, 100)
    while pruning.merge_receipts(db):
        pass
    assert sql("SELECT id FROM dbqueue.finished_jobs UNION SELECT id FROM dbqueue.batches") == []
    note.set(after=parents).enqueue(engine, "child")
    work()
    assert marks() == ["a", "a", "child"]


def test_a_result_is_kept_for_a_child_and_never_passes_for_none(app, engine, db, work):
    @app.job
    def parent() -> int:
        return 7

    @app.job(queue="children")
    def child() -> list[int]:
        return dbqueue.current().parent_results()

    ref = parent.enqueue(engine)
    early = child.set(after=ref).enqueue(engine)
    work(queues="default")
    pruning.prune_history(db, 0, 100)
    work()
    assert app.get(engine, early).result == [7]
    pruning.prune_history(db, 0, 100)
    late = child.set(after=ref).enqueue(engine)
    work()
    assert app.get(engine, late).errors[0].type == "ResultUnavailable"


def test_the_sweep_finds_an_end_that_nobody_announced(app, note, engine, db, work, monkeypatch):
    child = note.set(after=note.enqueue(engine, "parent")).enqueue(engine, "child")
    resolve(db)
    monkeypatch.setattr(workflows, "announce_ends", lambda db, ids: None)
    work()
    check_all_now(db)
    assert app.get(engine, child).state in ("ready", "succeeded")


def test_an_end_is_not_lost_on_an_edge_that_is_being_checked(app, note, engine, db):
    parent = note.enqueue(engine, "parent")
    child = note.set(after=parent).enqueue(engine, "child")
    with engine.begin() as other_worker:
        other_worker.execute(text("UPDATE dbqueue.dependencies SET check_at = 'infinity'"))
        app.jobs(engine, id=parent).cancel()
        resolve(db)
    resolve(db)
    assert app.get(engine, child).state == "cancelled"


def test_two_workers_that_meet_the_last_edges_release_the_child(app, note, engine, db, work):
    parents = app.enqueue_all(engine, [note.call("a"), note.call("b")])
    work()
    child = note.set(after=parents).enqueue(engine, "child")
    with engine.begin() as other_worker:
        other_worker.execute(text("SELECT dbqueue.resolve_dependencies(1)"))
        resolve(db)
    resolve(db)
    assert app.get(engine, child).state == "ready"


def test_an_edge_whose_child_was_locked_goes_before_routine_checks(app, note, engine, db, work):
    parent = note.enqueue(engine, "parent")
    work()
    late = note.set(wait=3600).enqueue(engine, "late")
    app.enqueue_all(engine, [note.set(after=late).call("other")] * 50)
    db.execute("UPDATE dbqueue.dependencies SET check_at = now() - interval '1 hour'")
    child = note.set(after=parent).enqueue(engine, "child")
    with engine.begin() as other_worker:
        other_worker.execute(text(f"SELECT FROM dbqueue.jobs WHERE id = {child.id} FOR UPDATE"))
        workflows.resolve_dependencies(db, 10)
    workflows.resolve_dependencies(db, 10)
    assert app.get(engine, child).state == "ready"


def test_checks_do_not_abort_a_repeatable_read_cancel(app, note, engine, db):
    parent = note.enqueue(engine, "parent")
    child = note.set(after=parent).enqueue(engine, "child")
    with engine.execution_options(isolation_level="REPEATABLE READ").begin() as caller:
        caller.execute(text("SELECT 1"))
        resolve(db)
        app.jobs(caller, id=parent).cancel()
    resolve(db)
    assert app.get(engine, child).state == "cancelled"


def test_a_cancelled_child_may_complete_its_batch(app, note, engine, run, marks):
    member = note.set(after=note.enqueue(engine, "discard")).call("member")
    batch = app.batch(engine, [member], on_finish=note.call("finish"))
    note.set(after=batch).enqueue(engine, "child")
    run()
    assert sorted(marks()) == ["child", "finish"]
