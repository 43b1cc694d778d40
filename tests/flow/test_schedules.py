from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

import dbqueue
from dbqueue import Call
from dbqueue.running.run import Outcome
from dbqueue.schedules import TICK_KEY, Schedule
from dbqueue.store import schedules as store
from tests.flow.stepped import SteppedWorker
from tests.support import eventually

# So long that no real tick falls into a test.
PERIOD = timedelta(days=3000)


@pytest.fixture
def miss(sql):
    """miss(n) makes it as if the last n ticks of each schedule had not been fired."""
    return lambda n: sql("UPDATE dbqueue.schedules SET next_at = next_at - %s", [n * PERIOD])


@pytest.fixture
def ticks(sql):
    query = "SELECT (meta ->> %s)::timestamptz FROM dbqueue.jobs ORDER BY id"
    return lambda: [tick for (tick,) in sql(query, [TICK_KEY])]


@pytest.fixture
def release(url):
    """release(name=when, ...) starts a worker whose code declares those schedules."""
    started = []

    def start(**whens):
        app = dbqueue.App(url)
        for name, when in whens.items():
            app.schedule(name, when, Call(name))
        started.append(worker := SteppedWorker(app))
        worker.schedule()
        return worker

    yield start
    for worker in started:
        worker.db.close()


@pytest.mark.parametrize(("catch_up", "ago"), [("latest", [1]), ("all", [3, 2, 1]), ("none", [])])
def test_catching_up(app, engine, stepped, miss, ticks, catch_up, ago):
    app.schedule("report", PERIOD, Call("report"), catch_up=catch_up)
    worker = stepped()
    worker.schedule()
    [new] = app.schedules(engine).list()
    assert ticks() == []
    miss(3)
    worker.schedule()
    worker.schedule()
    assert ticks() == [new.next_at - n * PERIOD for n in ago]
    assert app.schedules(engine).list()[0].next_at == new.next_at


def test_a_missed_tick_gives_one_job_even_after_that_job_is_pruned(release, miss, ticks, sql):
    release(report=PERIOD).leave()
    miss(1)
    with ThreadPoolExecutor() as pool:
        workers = list(pool.map(lambda _: release(report=PERIOD), range(4)))
    for worker in workers:
        worker.schedule()
    assert len(ticks()) == 1
    sql("DELETE FROM dbqueue.jobs")
    for worker in workers:
        worker.leave()
    release(report=PERIOD)
    assert ticks() == []


def test_workers_that_declare_and_fire_at_once_never_deadlock(release, miss, sql, engine):
    sql(f"ALTER DATABASE {engine.url.database} SET statement_timeout = '900ms'")
    names = [f"s{n}" for n in range(1500)]

    def start(order):
        return release(**dict.fromkeys(names[::order], PERIOD))

    def fire(worker):
        while worker.schedule() < 1:
            pass

    with ThreadPoolExecutor() as pool:
        workers = list(pool.map(start, [1, -1, 1]))
        miss(1)
        list(pool.map(fire, workers))
    assert sql("SELECT count(*), count(DISTINCT name) FROM dbqueue.jobs") == [(1500, 1500)]


def test_without_overlap_a_tick_is_skipped_while_the_last_run_is_unfinished(
    app, stepped, miss, ticks
):
    app.schedule("report", PERIOD, Call("report"), overlap=False, catch_up="all")
    worker = stepped()
    worker.schedule()

    def tick():
        miss(2)
        worker.schedule()
        return len(ticks())

    assert [tick(), tick()] == [1, 1]
    [run] = worker.claim()
    assert tick() == 1
    worker.end(run, outcome=Outcome("failed"))
    assert tick() == 2


def test_a_tick_keeps_its_calls_options_and_limits_but_is_never_a_duplicate(
    app, engine, stepped, miss
):
    @app.job(unique=True, concurrency=dbqueue.Concurrency(1, key="{text}"))
    def report(text: str) -> None: ...

    call = report.set(queue="low", priority=3, tags="t", meta={"m": 1}).call("\0é")
    app.schedule("report", PERIOD, call, catch_up="all")
    worker = stepped()
    worker.schedule()
    miss(2)
    worker.schedule()
    worker.take()
    first, second = app.jobs(engine, queue="low", tag="t")
    assert (first.args, first.priority, first.meta["m"]) == ({"text": "\0é"}, 3, 1)
    assert (first.state, second.state) == ("running", "blocked")


def test_a_schedule_that_left_the_code_stops_with_its_last_worker(
    app, engine, release, miss, ticks
):
    first, second, new = release(report=PERIOD), release(report=PERIOD), release()
    second.leave()
    first.schedule()
    miss(1)
    new.schedule()
    assert len(ticks()) == 1

    first.leave()
    miss(1)
    new.schedule()
    assert len(ticks()) == 1
    assert not app.schedules(engine).list()[0].in_force
    store.prune_abandoned_schedules(new.db)
    assert app.schedules(engine).list() == []


def test_the_worker_that_started_last_decides_until_it_goes(app, engine, release):
    def whens():
        return [schedule.when for schedule in app.schedules(engine).list()]

    old, new = release(report="@daily"), release(report="@hourly")
    old.schedule()
    assert whens() == ["@hourly"]
    new.leave()
    old.schedule()
    assert whens() == ["@daily"]


def test_a_pause_outlasts_deploys_and_its_ticks_are_not_made_up(app, engine, release, miss, ticks):
    old = release(report=PERIOD)
    app.schedules(engine).pause("report")
    miss(2)
    old.leave()
    store.prune_abandoned_schedules(old.db)
    new = release(report=PERIOD)
    assert app.schedules(engine).list()[0].paused
    app.schedules(engine).resume("report")
    new.schedule()
    assert ticks() == []
    miss(1)
    new.schedule()
    assert len(ticks()) == 1


def test_an_open_transaction_on_one_schedule_holds_up_no_other(app, engine, release, miss, ticks):
    release(held=PERIOD, free=PERIOD).leave()
    miss(1)
    with engine.begin() as caller:
        app.schedules(caller).pause("held")
        new = release(held="@daily", free=PERIOD)
        assert len(ticks()) == 1
    new.schedule()
    assert app.schedules(engine).list()[1].when == "@daily"


def test_schedules_are_added_and_removed_in_the_callers_transaction(
    app, isolated, release, miss, ticks
):
    with isolated.connect() as caller:
        app.schedules(caller).add("dropped", PERIOD, Call("report"))
    stored = app.schedules(isolated)
    stored.add("report", "Every Day at 9AM", Call("report"), timezone="europe/berlin")
    [added] = stored.list()
    assert added.next_at.astimezone(ZoneInfo("Europe/Berlin")).hour == 9 and not added.in_code

    stored.add("report", PERIOD, Call("report"))
    miss(1)
    release()
    before = stored.list()[0].next_at
    assert app.get(isolated, stored.run("report")).name == "report"
    assert len(ticks()) == 2 and stored.list()[0].next_at == before
    stored.remove("report")
    assert stored.list() == []


def test_what_the_code_declares_is_not_changed_at_run_time(app, engine, release):
    release(report=PERIOD)
    stored = app.schedules(engine)
    with pytest.raises(ValueError, match="Change it there"):
        stored.remove("report")
    with pytest.raises(ValueError, match="Change it there"):
        stored.add("report", "@daily", Call("report"))
    with pytest.raises(ValueError, match=r"no schedule 'reprot'.*report"):
        stored.pause("reprot")


def test_a_schedule_that_cannot_be_read_keeps_its_tick_for_another_worker(
    release, miss, ticks, sql
):
    worker = release(bad=PERIOD, good=PERIOD)
    miss(1)
    sql("UPDATE dbqueue.schedules SET timezone = 'Mars/Olympus' WHERE name = 'bad'")
    worker.schedule()
    assert len(ticks()) == 1
    sql("UPDATE dbqueue.schedules SET timezone = 'UTC'")  # as if the next one knew that zone
    release().schedule()
    assert len(ticks()) == 2


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Sydney"])
@pytest.mark.parametrize("day", [(3, 27), (4, 3), (10, 2), (10, 30)])
@pytest.mark.parametrize("when", ["30 2 * * *", "*/5 * * * *"])
def test_ticks_cross_clock_changes_whatever_the_servers_zone(zone, day, when):
    def due(next_at, now):
        local = [moment.astimezone(ZoneInfo(zone)) for moment in (next_at, now)]
        fields = ("s", when, zone, "none", True, "{}", False, local[0], None, None, 0, 1, False)
        return Schedule(*fields).due(local[1])

    start = datetime(2027, *day, 4, tzinfo=UTC)
    _, next_at = due(start, start)
    fired = []
    while next_at <= start + timedelta(days=2):
        ticks, next_at = due(next_at, next_at + timedelta(seconds=1))
        fired += [tick.astimezone(UTC) for tick in ticks]
    if when == "30 2 * * *":
        assert len(fired) == len({tick.astimezone(ZoneInfo(zone)).date() for tick in fired}) == 2
    else:
        assert {b - a for a, b in pairwise(fired)} == {timedelta(minutes=5)}


@pytest.mark.parametrize(
    ("arguments", "timing", "message"),
    [
        (("0 0 30 2 *", Call("f")), {}, "Cannot use the schedule"),
        (("@daily", print), {}, "takes a call"),
        (("@daily", Call("f", after=1)), {}, "no `after`"),
        (("@daily", Call("f")), {"catch_up": "some"}, "catch_up must be"),
        (("@daily", Call("f")), {"timezone": "Berlin"}, "Europe/Berlin"),
        (("@daily", Call("f")), {"time_zone": "UTC"}, "timezone"),
        (("@daily", Call("f")), {"overlap": "no"}, "True or False"),
    ],
)
def test_a_wrong_schedule_is_refused_when_it_is_declared(arguments, timing, message):
    with pytest.raises(dbqueue.Error, match=message):
        dbqueue.App().schedule("s", *arguments, **timing)


def test_a_schedule_whose_job_cannot_be_stored_stops_the_worker_at_its_start(url):
    app = dbqueue.App(url, max_bytes=10)
    app.schedule("report", "@daily", Call("report", {"text": "x" * 20}))
    with pytest.raises(dbqueue.Error, match="The schedule 'report'"), dbqueue.Worker(app):
        pass


def test_the_settings_file_declares_schedules(project, sql):
    source = """
        from datetime import date

        @app.job(queue="low")
        def report(day: date):
            print("report", repr(day), dbqueue.current().queue, dbqueue.current().scheduled_for)
    """
    table = '[schedules.often]\nwhen = "Every 1 second"\njob = "jobs.report"\nargs = {%s}'
    project.jobs(source, table % 'day = "never"')
    refused = project.run("work")
    assert refused.returncode and "'often' in the settings" in refused.stderr

    project.jobs(source, table % "day = 2030-01-02")
    worker = project.start("work")
    query = f"SELECT (meta ->> '{TICK_KEY}')::timestamptz FROM dbqueue.finished_jobs"
    tick = eventually(lambda: sql(query))[0][0].astimezone(UTC)
    worker.wait_for(f"report datetime.date(2030, 1, 2) low {tick}")
