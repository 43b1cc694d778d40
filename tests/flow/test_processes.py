"""Limits and schedules across real worker processes. Jobs log what they do to a file."""

import os
import signal
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from itertools import accumulate, pairwise

import pytest

from tests.support import eventually

SOURCE = """
    import asyncio, os, time
    from datetime import timedelta
    from dbqueue import Concurrency, Rate

    if hours := os.environ.get("CLOCK_ERROR"):
        import time_machine

        time_machine.travel(time.time() + 3600 * int(hours)).start()

    def log(*words):
        with open("log", "a") as file:
            file.write(" ".join(map(str, words)) + "\\n")

    def limit(capacity):
        return Concurrency(capacity, key="{key}", group=f"at-{capacity}")

    def work(key: str, n: int):
        log(key, n, 1)
        time.sleep(0.002)
        log(key, n, -1)

    async def await_work(key: str, n: int):
        log(key, n, 1)
        await asyncio.sleep(0.002)
        log(key, n, -1)

    serial = [app.job(f, name=f"1{f.__name__}", concurrency=limit(1)) for f in (work, await_work)]
    triple = [app.job(f, name=f"3{f.__name__}", concurrency=limit(3)) for f in (work, await_work)]

    @app.job(rate=Rate(10, per=0.5, key="{key}"))
    def metered(key: str):
        log(key, time.monotonic())

    @app.job(concurrency=Concurrency(1))
    def hold(n: int):
        log(n, os.getpid())
        while n == 0 and not dbqueue.current().stopping and not os.path.exists("go"):
            time.sleep(0.01)

    @app.job
    def tick():
        log(dbqueue.current().scheduled_for.isoformat())

    if os.environ.get("TICKING"):
        app.schedule("tick", timedelta(seconds=1), tick.call(), catch_up="all")
"""


@pytest.fixture
def jobs(project):
    project.jobs(SOURCE)
    project.write("log", "")
    return project.load()


@pytest.fixture
def log(project):
    return lambda: [line.split() for line in (project.folder / "log").read_text().splitlines()]


@pytest.fixture
def start(project, sql):
    def start(*environments):
        for environment in environments:
            project.start("work", env=environment)
        eventually(lambda: len(sql("SELECT id FROM dbqueue.workers")) == len(environments))

    return start


def test_concurrency_is_never_exceeded_and_jobs_start_in_order(
    jobs, engine, start, log, sql, states
):
    start({}, {}, {})
    calls = [jobs.serial[n % 2].call(key, n) for n in range(60) for key in "abc"]
    calls += [jobs.triple[n % 2].call("x", n) for n in range(150)]
    jobs.app.enqueue_all(engine, calls)
    sql("""INSERT INTO dbqueue.jobs (name, args)
           SELECT name, json_build_object('key', key, 'n', -1) FROM generate_series(1, 40),
                  (VALUES ('1await_work', 'raw'), ('3work', 'x')) AS kinds (name, key)""")
    eventually(lambda: not states(), timeout=60)

    events = defaultdict(list)
    for key, n, step in log():
        events[key].append((int(n), int(step)))
    peaks = {key: max(accumulate(step for _, step in own)) for key, own in events.items()}
    assert peaks.pop("x") <= 3 and peaks == dict.fromkeys(["a", "b", "c", "raw"], 1)
    for key in "abc":
        assert [n for n, step in events[key] if step == 1] == list(range(60))
    assert sql("SELECT count(*), max(attempts) FROM dbqueue.finished_jobs") == [(410, 1)]


def test_a_rate_is_never_exceeded_in_any_window(jobs, engine, start, log, sql, states):
    start({}, {"CLOCK_ERROR": "1"})
    jobs.app.enqueue_all(engine, map(jobs.metered.call, "ab" * 30))
    sql("""INSERT INTO dbqueue.jobs (name, args)
           SELECT 'jobs.metered', '{"key": "a"}' FROM generate_series(1, 20)""")
    eventually(lambda: not states(), timeout=60)
    assert Counter(key for key, _ in log()) == {"a": 50, "b": 30}
    for key in "ab":
        starts = sorted(float(at) for own, at in log() if own == key)
        assert min(b - a for a, b in zip(starts, starts[10:], strict=False)) >= 0.5


@pytest.mark.parametrize("end", ["kill", "delete"])
def test_the_only_slot_comes_free_when_its_holder_is_gone(jobs, project, engine, start, log, end):
    holder, _ = jobs.app.enqueue_all(engine, map(jobs.hold.call, [0, 1]))
    start({})
    [(_, pid)] = eventually(log)
    if end == "kill":
        os.kill(int(pid), signal.SIGKILL)
        project.write("go", "")
    else:
        jobs.app.jobs(engine, id=holder).delete()
    eventually(lambda: log()[-1][0] == "1")
    assert [n for n, _ in log()] == (["0", "0", "1"] if end == "kill" else ["0", "1"])


def test_wrong_clocks_skip_no_tick_and_run_nothing_early(jobs, engine, start, log, sql):
    later = jobs.hold.set(wait=1800).enqueue(engine, 1)
    start(*({"TICKING": "1", "CLOCK_ERROR": hours} for hours in ("1", "-1")))
    eventually(lambda: len(log()) >= 4)
    jobs.app.schedules(engine).pause("tick")
    eventually(lambda: sql("SELECT id FROM dbqueue.jobs") == [(later.id,)])

    ticks = sorted(datetime.fromisoformat(tick) for (tick,) in log())
    assert {b - a for a, b in pairwise(ticks)} == {timedelta(seconds=1)}
    starts = sql("SELECT started_at FROM dbqueue.finished_jobs ORDER BY id")
    for tick, (started,) in zip(ticks, starts, strict=True):
        assert tick <= started < tick + timedelta(minutes=10)
