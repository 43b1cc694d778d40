import asyncio
import threading

import pytest

import dbqueue
from dbqueue.errors import SetupError
from tests.support import eventually


@pytest.fixture
def app(url):
    return dbqueue.App(url)


def test_it_runs_jobs_for_the_length_of_the_block(app, engine, sql):
    events = []
    app.on_worker_start(lambda: events.append("start"))
    app.on_worker_stop(lambda: events.append("stop"))

    @app.job(name="double")
    def double(n: int) -> int:
        return 2 * n

    @app.job(name="triple")
    async def triple(n: int) -> int:
        return 3 * n

    worker = dbqueue.Worker(app, threads=2)
    for _ in range(2):
        with worker:
            double.enqueue(engine, 1), triple.enqueue(engine, 1)
            eventually(lambda: not sql("SELECT FROM dbqueue.jobs"))
            with pytest.raises(ValueError, match="running already"):
                worker.__enter__()
        assert not sql("SELECT FROM dbqueue.workers")
    assert events == ["start", "stop"] * 2
    assert sql("SELECT sum(result::text::int) FROM dbqueue.finished_jobs") == [(10,)]
    eventually(lambda: not [t for t in threading.enumerate() if t.name.startswith("dbqueue-job")])


def test_async_jobs_and_hooks_run_on_the_caller_s_loop(app, engine):
    loops = asyncio.Queue()

    @app.on_worker_start
    async def start():
        loops.put_nowait(asyncio.get_running_loop())

    @app.job(name="where")
    async def where():
        loops.put_nowait(asyncio.get_running_loop())

    async def main():
        async with dbqueue.Worker(app):
            where.enqueue(engine)
            assert [await loops.get(), await loops.get()] == [asyncio.get_running_loop()] * 2

    asyncio.run(main())


def test_leaving_the_block_returns_unfinished_jobs_at_no_cost(app, engine, sql):
    started, over = threading.Semaphore(0), threading.Event()

    @app.job(name="thread")
    def thread():
        started.release()
        over.wait()

    @app.job(name="task")
    async def task():
        started.release()
        await asyncio.Event().wait()

    with dbqueue.Worker(app, shutdown_timeout=0.1):
        thread.enqueue(engine), task.enqueue(engine)
        assert started.acquire(timeout=30) and started.acquire(timeout=30)
    over.set()
    assert sql("SELECT state, attempts, errors FROM dbqueue.jobs") == [("ready", 0, None)] * 2


def test_a_burst_ends_by_itself(app, engine, sql):
    @app.job(name="ping")
    def ping():
        pass

    app.enqueue_all(engine, [ping.call()] * 50)
    with dbqueue.Worker(app, burst=True) as worker:
        assert worker.wait(60)
    assert sql("SELECT count(*) FROM dbqueue.finished_jobs") == [(50,)]


def test_a_mistake_in_the_setup_is_raised_on_entry(app, empty_url, sql):
    with pytest.raises(SetupError, match="dbqueue migrate"), dbqueue.Worker(dbqueue.App(empty_url)):
        pass
    app.on_worker_start(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError), dbqueue.Worker(app):
        pass
    assert not sql("SELECT FROM dbqueue.workers")


def test_a_server_that_is_down_holds_up_neither_the_entry_nor_the_exit(tmp_path, caplog):
    with dbqueue.Worker(dbqueue.App(f"postgresql:///shop?host={tmp_path}")):
        assert "Waiting for the database" in caplog.text


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"processes": 2}, "no supervisor"),
        ({"schema": "x"}, "from the App"),
        ({"thread": 1}, "threads"),
    ],
)
def test_settings_that_it_cannot_keep_are_refused(settings, words):
    with pytest.raises(dbqueue.errors.Error, match=words):
        dbqueue.Worker(dbqueue.App(), **settings)
