"""Hooks, their order, and context that travels."""

import asyncio
import threading
import uuid
from contextvars import ContextVar

import pytest
from sqlalchemy import event
from sqlalchemy.orm import sessionmaker

import dbqueue
from dbqueue import Retry, current
from tests.shop import Account, Note

PLAIN = "before_enqueue after_enqueue before_perform after_perform on_error on_failed on_discard"


def record_hooks(owner, who, events):
    for kind in PLAIN.split():
        getattr(owner, kind)(lambda *_, kind=kind: events.append(f"{who} {kind}"))

    @owner.around_perform
    def around(job):
        events.append(f"{who} enters")
        try:
            yield
        finally:
            events.append(f"{who} leaves")


@pytest.mark.parametrize("is_async", [False, True])
def test_the_apps_hooks_enclose_the_jobs_own(is_async, app, engine, work):
    events = []

    def body(case: int):
        events.append("job")
        if case:
            raise [ValueError, dbqueue.Discard, dbqueue.Snooze][case - 1](60)

    async def async_body(case: int):
        body(case)

    job = app.job(async_body if is_async else body, retry=Retry(attempts=1))
    record_hooks(job, "own", events)
    record_hooks(app, "app", events)
    start = [
        *("app before_enqueue", "own before_enqueue", "own after_enqueue", "app after_enqueue"),
        *("app enters", "own enters", "app before_perform", "own before_perform", "job"),
    ]
    leave = ["own leaves", "app leaves"]
    for case, end in enumerate(
        [
            ["own after_perform", "app after_perform", *leave],
            [*leave, "own on_error", "app on_error", "own on_failed", "app on_failed"],
            [*leave, "own on_discard", "app on_discard"],
            leave,
        ]
    ):
        events.clear()
        job.enqueue(engine, case)
        work(app)
        assert events == start + end


def test_around_perform_encloses_loading_and_the_commit(app, session, sql, work):
    seen = []

    @app.around_perform
    def around(job):
        sql("UPDATE accounts SET balance = 10")
        yield
        seen.extend(sql("SELECT balance, state FROM accounts, dbqueue.finished_jobs"))

    @app.job
    def credit(account: Account):
        account.balance += 1

    session.add(account := Account())
    credit.enqueue(session, account)
    session.commit()
    work(app)
    assert seen == [(11, "succeeded")]


def test_enqueue_hooks_change_the_job_and_share_its_transaction(app, engine):
    audit = app.job(lambda id: None, name="audit")
    job = app.job(lambda fail: None, name="job")

    @job.before_enqueue
    def route(pending):
        pending.queue, pending.wait, pending.meta["by"] = "routed", 60, "hook"
        pending.tags.append("seen")

    @job.after_enqueue
    def follow(pending):
        audit.enqueue(pending.db, pending.id)
        if pending.args["fail"]:
            raise PermissionError

    with pytest.raises(PermissionError):
        job.enqueue(engine, True)
    ref = job.enqueue(engine, False)
    first, second = sorted(app.jobs(engine), key=lambda job: job.id)
    assert (first.queue, first.state) == ("routed", "scheduled")
    assert (first.meta, first.tags, second.args) == ({"by": "hook"}, ["seen"], {"id": ref.id})


def test_a_perform_hooks_exception_is_the_attempts_own(app, session, sql, work):
    def fail(job):
        raise ConnectionRefusedError

    def fail_around(job):
        yield fail(job)

    def swallow(job):
        try:  # noqa: SIM105
            yield
        except OSError:
            pass

    app.around_perform(swallow)
    hooks = {"before_perform": fail, "after_perform": fail, "around_perform": fail_around}
    for kind, hook in hooks.items():
        job = app.job(lambda: current().session.add(Note(text="a")), name=kind)
        getattr(job, kind)(hook)
        job.enqueue(session)
    session.commit()
    work(app)
    assert [job.errors[0].type for job in app.jobs(session)] == ["ConnectionRefusedError"] * 3
    assert sql("SELECT * FROM notes") == []


def test_failure_hooks_write_afresh_and_their_errors_change_nothing(
    app, session, sql, work, caplog
):
    attempts = []

    @app.job(retry=Retry(attempts=2, wait=0))
    def credit(account: Account):
        account.balance += 100
        raise ValueError

    @credit.on_error
    async def count(job, error):
        await asyncio.sleep(0)
        attempts.append(job.attempt)

    @credit.on_failed
    def faulty(job, error):
        job.args["account"].balance += 10
        raise SystemExit

    @app.on_failed
    def mark(job, error):
        job.args["account"].balance += 1

    session.add(account := Account())
    ref = credit.enqueue(session, account)
    session.commit()
    work(app)
    assert (attempts, sql("SELECT balance FROM accounts")) == ([1, 2], [(1,)])
    assert [error.type for error in app.get(session, ref).errors] == ["ValueError"] * 2
    assert "The hook 'faulty' raised" in caplog.text


def test_failure_hooks_run_though_no_session_can_be_made(url, engine, work):
    app = dbqueue.App(url, sessionmaker=lambda: 1 / 0, retry=Retry(attempts=1))
    told = []
    app.on_failed(lambda job, error: told.append(type(error)))
    job = app.job(lambda: current().session)
    app.enqueue_all(engine, [job.call(), job.call()])
    work(app, threads=1)
    assert told == [ZeroDivisionError] * 2


def test_context_is_set_before_the_arguments_load_and_never_leaks(url, session, engine, work):
    tenant = ContextVar("tenant", default=None)
    maker, at_load, seen = sessionmaker(engine), [], {}
    event.listen(maker, "do_orm_execute", lambda _: at_load.append(tenant.get()))
    app = dbqueue.App(url, sessionmaker=maker, context=[tenant])

    @app.job
    def look(key: str, account: Account | None = None):
        seen[key] = (tenant.get(), current().meta)
        tenant.set("left behind")

    @app.job
    async def look_async(key: str):
        look(key)

    session.add(account := Account())
    token = tenant.set(id := uuid.uuid4())
    look.enqueue(session, "def", account)
    app.enqueue_all(session, [look_async.call("async")])
    tenant.reset(token)
    app.enqueue_all(session, [look.call("def, none"), look_async.call("async, none")])
    session.commit()
    work(app, threads=1, async_slots=1)
    assert at_load == [id]
    assert seen == {
        **dict.fromkeys(["def", "async"], (id, {"tenant": id})),
        **dict.fromkeys(["def, none", "async, none"], (None, {})),
    }


def test_async_and_threaded_jobs_have_slots_of_their_own(app, engine, work):
    everyone = threading.Barrier(2 + 3)
    loops = set()

    @app.job(retry=Retry(attempts=1))
    def threaded():
        everyone.wait(20)

    @app.job(retry=Retry(attempts=1))
    async def asynchronous():
        loops.add(asyncio.get_running_loop())
        await asyncio.to_thread(everyone.wait, 20)

    # Each round needs every slot of both kinds, though one kind is far ahead in the queue.
    app.enqueue_all(engine, [threaded.call()] * 20 + [asynchronous.call()] * 30)
    work(app, threads=2, async_slots=3)
    assert app.jobs(engine, state="succeeded").count() == 50
    assert [type(loop).__module__ for loop in loops] == ["uvloop"]


def test_worker_hooks_run_once_a_process(project, engine):
    project.jobs("""
        @app.on_worker_start
        def start(): print("hook start")

        @app.on_worker_stop
        async def stop(): print("hook stop")

        @app.job
        def job(): print("hook job")
    """)
    for _ in range(2):
        project.load().job.enqueue(engine)
    said = project.run("work", "--burst", "--threads", 1).stdout.splitlines()
    assert [line[5:] for line in said if line.startswith("hook ")] == [
        "start",
        "job",
        "job",
        "stop",
    ]
