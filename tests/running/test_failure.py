"""Whatever a job raises or returns, its outcome is saved and the worker lives."""

import asyncio
import os
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

import dbqueue
from dbqueue import Discard, Retry, Snooze, current

ONCE = Retry(attempts=1)


def raiser(app, errors, name="raiser", **options):
    """A job whose attempts raise these, one each."""

    def job():
        raise errors[min(current().attempt, len(errors)) - 1]

    return app.job(job, name=name, **options)


def test_by_default_a_job_is_retried_and_its_error_kept(app, engine, work):
    ref = raiser(app, [ValueError("no")]).enqueue(engine)
    work(app)
    job = app.get(engine, ref)
    (error,) = job.errors
    assert (job.state, job.attempts) == ("scheduled", 1)
    assert 2.9 < (job.run_at - error.at).total_seconds() < 3.5
    assert (error.type, error.message, error.attempt) == ("ValueError", "no", 1)
    assert error.worker.endswith(f":{os.getpid()}")
    assert __file__ in error.traceback.splitlines()[1]


def test_the_first_rule_that_matches_applies_and_the_rules_share_a_counter(url, engine, work):
    app = dbqueue.App(url, retry=Retry(attempts=4, wait=0))
    rules = [Retry(on=KeyError, attempts=2, wait=0), Retry(on=LookupError, attempts=3, wait=0)]
    cases = {
        "first": ([KeyError()], "failed", 2),
        "second": ([IndexError()], "failed", 3),
        "the app's": ([ValueError()], "failed", 4),
        "shared": ([ValueError(), ValueError(), KeyError()], "failed", 3),
        "discard_on wins": ([IndexError(), Gone()], "discarded", 2),
        "Discard": ([Discard("no use")], "discarded", 1),
    }
    for name, (errors, *_) in cases.items():
        raiser(app, errors, name, retry=rules, discard_on=Gone).enqueue(engine)
    work(app)
    ends = {job.name: (job.state, job.attempts) for job in app.jobs(engine)}
    assert ends == {name: case[1:] for name, case in cases.items()}


class Gone(KeyError):
    pass


def test_the_errors_that_are_kept_are_bounded(app, engine, work):
    job = raiser(app, [ValueError("x" * 10**6)], retry=Retry(attempts=28, wait=0))
    ref = job.enqueue(engine)
    work(app)
    errors = app.get(engine, ref).errors
    assert [error.attempt for error in errors] == list(range(4, 29))
    assert max(len(error.message) + len(error.traceback) for error in errors) < 11_000


def test_a_snooze_costs_no_attempt(app, engine, work):
    attempts = []

    @app.job(retry=ONCE)
    def poll():
        attempts.append(current().attempt)
        raise Snooze(0 if len(attempts) < 3 else timedelta(hours=1))

    ref = poll.enqueue(engine)
    work(app)
    job = app.get(engine, ref)
    assert (attempts, job.state, job.attempts, job.errors) == ([1, 1, 1], "scheduled", 0, [])
    assert job.run_at > datetime.now(UTC) + timedelta(minutes=59)


def test_a_task_group_passes_on_a_snooze_or_a_discard(app, engine, work):
    async def raising(error):
        raise error

    @app.job(retry=ONCE)
    async def fan_out(case: int):
        async with asyncio.TaskGroup() as group:
            for error in [[Snooze(60)], [Discard()], [Discard(), ValueError()]][case]:
                group.create_task(raising(error))

    refs = app.enqueue_all(engine, map(fan_out.call, range(3)))
    work(app)
    assert [app.get(engine, ref).state for ref in refs] == ["scheduled", "discarded", "failed"]


def test_a_faulty_wait_falls_back_to_the_default(app, engine, work):
    ref = raiser(app, [ValueError()], retry=Retry(wait=lambda attempt: "soon")).enqueue(engine)
    work(app)
    assert app.get(engine, ref).state == "scheduled"


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit


class Falsy(Exception):
    def __len__(self):
        return 0


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Waitless(Snooze):
    def __init__(self):
        pass


ERRORS = [
    *(SystemExit(3), KeyboardInterrupt(), GeneratorExit(), asyncio.CancelledError()),
    *(StopIteration(), MemoryError(), BaseException(), ExceptionGroup("all", [OSError()])),
    *(Unprintable(), Falsy(), Frozen(1), ValueError("\0 \ud800 \x1b[2J %s :x")),
    *(dbqueue.Interrupted(), dbqueue.NotOwned(), dbqueue.UnknownJob(), ConnectionRefusedError()),
]
MISTAKES = [
    (Snooze("soon"), "WrongType"),
    (Snooze(-1), "WrongValue"),
    (Waitless(), "AttributeError"),
]


@pytest.mark.parametrize("hooked", [False, True])
def test_any_exception_is_an_attempts_error(hooked, app, engine, work):
    cases = [(error, type(error).__name__) for error in ERRORS] + MISTAKES
    succeeded = []

    @app.job(retry=ONCE)
    def plain(case: int):
        raise cases[case][0]

    @app.job(retry=ONCE)
    async def asynchronous(case: int):
        raise cases[case][0]

    def around(job):
        yield
        succeeded.append(job)

    if hooked:
        app.around_perform(around)
    for job in (plain, asynchronous):
        refs = app.enqueue_all(engine, map(job.call, range(len(cases))))
        work(app, threads=1)
        records = [app.get(engine, ref) for ref in refs]
        assert [r.errors[0].type for r in records] == [name for _, name in cases]
        assert {(r.state, r.attempts) for r in records} == {("failed", 1)}
    assert succeeded == []


def test_returning_always_means_success(app, engine, work):
    loop = []
    loop.append(loop)
    storable = [False, 0, "", "\0", float("inf"), 10**30, {"$unstorable": 1}]
    unstorable = [
        object(),
        "\ud800",
        ValueError(),
        loop,
        "x" * 2**21,
        iter([]),
        Unprintable(),
        lambda: 1,
    ]
    give = app.job(lambda case: (storable + unstorable)[case])
    refs = app.enqueue_all(engine, map(give.call, range(len(storable + unstorable))))
    work(app)
    jobs = [app.get(engine, ref) for ref in refs]
    assert {job.state for job in jobs} == {"succeeded"}
    assert [job.result for job in jobs[: len(storable)]] == storable
    for job in jobs[len(storable) :]:
        with pytest.raises(dbqueue.ResultUnavailable):
            job.result  # noqa: B018


def test_a_coroutine_that_is_returned_is_not_taken_for_work_done(app, engine, work):
    ref = app.job(lambda: asyncio.sleep(0), retry=ONCE).enqueue(engine)
    work(app)
    assert "returned a coroutine" in app.get(engine, ref).errors[0].message


def test_what_this_release_does_not_know_waits_for_the_next(app, url, engine, sql, work):
    app.job(lambda a: None, name="old", retry=ONCE)
    failed = []
    app.on_failed(lambda job, error: failed.append(job.name))
    calls = [dbqueue.Call("os.system", {"a": 1}), dbqueue.Call("old", {"a": 1, "b": 2})]
    app.enqueue_all(engine, calls * 2)

    def again_after(interval):
        sql(
            "UPDATE dbqueue.jobs SET run_at = now(), unknown_since = now() - %s::interval "
            "WHERE id <= 2",
            [interval],
        )
        work(app)

    work(app)
    assert {(job.attempts, job.errors[0].type) for job in app.jobs(engine)} == {(0, "UnknownJob")}
    again_after("10 minutes")
    assert sql("SELECT id FROM dbqueue.jobs WHERE run_at > now() + '4 min' ORDER BY 1") == [
        (1,),
        (2,),
    ]
    again_after("25 hours")
    assert sorted(failed) == ["old", "os.system"]

    newer = dbqueue.App(url)
    newer.job(lambda a, b=0: current().name, name="new", aliases=["old", "os.system"])
    sql("UPDATE dbqueue.jobs SET run_at = now()")
    work(newer)
    ends = [
        (job.state, job.attempts, job.result) for job in map(newer.get, [engine] * 4, range(1, 5))
    ]
    assert ends == [("failed", 1, None)] * 2 + [("succeeded", 1, "new")] * 2
