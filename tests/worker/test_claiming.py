"""Jobs are found, shared out and run once."""

import threading
from collections import Counter

import psycopg

import dbqueue
from tests.support import eventually

RECORDING = """
    import os, pathlib, time

    ran = []

    @app.job
    def quick(n: int):
        ran.append(n)

    @app.job
    def held(n: int):
        pathlib.Path(f"started-{n}-{os.getpid()}").touch()
        while not os.path.exists("release"):
            time.sleep(0.02)

    @app.on_worker_stop
    def report():
        pathlib.Path(f"ran-{os.getpid()}").write_text(" ".join(map(str, ran)))
"""


def start_workers(project, sql, count, *flags):
    workers = [project.start("work", "--log-level", "warning", *flags) for _ in range(count)]
    eventually(lambda: sql("SELECT count(*) FROM dbqueue.workers WHERE listening") == [(count,)])
    return workers


def test_three_workers_run_100_000_jobs_exactly_once_each(project, engine, sql):
    project.jobs(RECORDING)
    jobs = project.load()
    workers = start_workers(project, sql, 3)
    jobs.app.enqueue_all(engine, map(jobs.quick.call, range(100_000)))
    eventually(lambda: not sql("SELECT FROM dbqueue.jobs LIMIT 1"), 90)
    assert [worker.stop() for worker in workers] == [0, 0, 0]

    shares = [path.read_text().split() for path in project.folder.glob("ran-*")]
    assert sorted(int(n) for share in shares for n in share) == list(range(100_000))
    assert len(shares) == 3 and all(shares)
    history = "SELECT state, attempts, count(*) FROM dbqueue.finished_jobs GROUP BY 1, 2"
    assert sql(history) == [("succeeded", 1, 100_000)]


def test_slow_jobs_after_quick_ones_spread_over_all_workers(project, engine, sql):
    project.jobs(RECORDING)
    jobs = project.load()
    start_workers(project, sql, 3, "--threads", 2)
    calls = [*map(jobs.quick.call, range(20_000)), *map(jobs.held.call, range(30))]
    jobs.app.enqueue_all(engine, calls)

    eventually(lambda: len(list(project.folder.glob("started-*"))) == 6)
    processes = Counter(path.name.split("-")[2] for path in project.folder.glob("started-*"))
    assert sorted(processes.values()) == [2, 2, 2]
    waiting = "SELECT state, attempts, count(*) FROM dbqueue.jobs GROUP BY 1, 2 ORDER BY 1"
    eventually(lambda: sql(waiting) == [("ready", 0, 24), ("running", 1, 6)])


def test_a_notification_wakes_a_worker_that_would_not_poll_for_an_hour(app, engine, sql):
    ran = threading.Semaphore(0)
    ping = app.job(lambda: ran.release(), name="ping")
    with dbqueue.Worker(app, poll_interval=3600, queues="high,default"):
        eventually(lambda: sql("SELECT FROM dbqueue.workers WHERE listening"))
        with psycopg.connect(app.database) as listener:
            listener.execute('LISTEN """dbqueue"".jobs"')
            listener.commit()
            ping.enqueue(engine)
            assert "ready:default" in (each.payload for each in listener.notifies(timeout=10))
        assert ran.acquire(timeout=10)
        sql("INSERT INTO dbqueue.jobs (name, queue) VALUES ('ping', 'high')")
        assert ran.acquire(timeout=10)
        ping.set(wait=0.3).enqueue(engine)
        assert ran.acquire(timeout=10)
    early = "SELECT FROM dbqueue.finished_jobs WHERE started_at < run_at"
    assert sql(early) == []


def test_polling_finds_a_job_that_nothing_announced(app, sql):
    ran = threading.Event()
    app.job(lambda: ran.set(), name="ping")
    with dbqueue.Worker(app):
        eventually(lambda: sql("SELECT FROM dbqueue.workers WHERE listening"))
        sql("INSERT INTO dbqueue.jobs (name, notify) VALUES ('ping', false)")
        assert ran.wait(10)


def test_an_open_transaction_does_not_keep_others_from_announcing(app, url, engine):
    ping = app.job(lambda: None, name="ping")
    with psycopg.connect(url) as slow, psycopg.connect(url, autocommit=True) as listener:
        listener.execute('LISTEN """dbqueue"".jobs"')
        ping.set(queue="slow").enqueue(slow)
        ping.enqueue(engine)
        heard = [each.payload for each in listener.notifies(timeout=10, stop_after=1)]
    assert heard == ["ready:default"]


def test_one_locked_row_holds_up_no_other_outcome(app, url, engine, sql):
    locked = threading.Event()
    wait = app.job(lambda: locked.wait(30) and None, name="wait")
    first, *_ = app.enqueue_all(engine, [wait.call()] * 5)
    with dbqueue.Worker(app), psycopg.connect(url) as holder:
        eventually(lambda: len(sql("SELECT FROM dbqueue.jobs WHERE state = 'running'")) == 5)
        holder.execute("SELECT FROM dbqueue.jobs WHERE id = %s FOR UPDATE", [first.id])
        locked.set()
        eventually(lambda: sql("SELECT id FROM dbqueue.jobs") == [(first.id,)])
        holder.rollback()
        eventually(lambda: not sql("SELECT FROM dbqueue.jobs"))
    assert sql("SELECT DISTINCT state, attempts FROM dbqueue.finished_jobs") == [("succeeded", 1)]


def test_a_server_that_defaults_to_serializable_changes_nothing(app, engine, sql, work):
    name = sql("SELECT current_database()")[0][0]
    noop = app.job(lambda: None, name="noop")
    app.enqueue_all(engine, [noop.call()] * 5000)
    sql(f'ALTER DATABASE "{name}" SET default_transaction_isolation = serializable')
    work(app)
    assert sql("SELECT attempts, count(*) FROM dbqueue.finished_jobs GROUP BY 1") == [(1, 5000)]


def test_an_urgent_job_is_still_found_while_an_old_snapshot_is_held(app, url, engine, sql):
    urgent = threading.Event()
    noop = app.job(lambda: None, name="noop")
    app.job(lambda: urgent.set(), name="urgent")
    with psycopg.connect(url) as holder, dbqueue.Worker(app, poll_interval=3600):
        holder.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        app.enqueue_all(engine, [noop.call()] * 50_000)
        eventually(lambda: len(sql("SELECT FROM dbqueue.finished_jobs OFFSET 49999")) == 1, 60)
        sql("INSERT INTO dbqueue.jobs (name, priority) VALUES ('urgent', -1)")
        assert urgent.wait(30)


def test_busy_threads_do_not_hold_up_an_async_job_from_plain_sql(app, engine, sql):
    ran = threading.Event()
    block = app.job(lambda: ran.wait(60) and None, name="block")

    @app.job(name="wake")
    async def wake():
        ran.set()

    app.enqueue_all(engine, [block.call()] * 3)
    with dbqueue.Worker(app, threads=1):
        eventually(lambda: sql("SELECT FROM dbqueue.jobs WHERE state = 'running'"))
        sql("INSERT INTO dbqueue.jobs (name) VALUES ('wake')")
        assert ran.wait(20)
