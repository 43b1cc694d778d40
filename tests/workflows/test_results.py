import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import psycopg
import pytest
from sqlalchemy import make_url
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import dbqueue
from dbqueue import waiter
from dbqueue.store import pruning, workflows
from dbqueue.testing import adrain, drain
from tests.support import eventually
from tests.workflows.marks import mark


@dataclass
class Invoice:
    total: Decimal
    due: date


INVOICE = Invoice(Decimal("1.10"), date(2030, 1, 2))


def invoice() -> Invoice:
    return INVOICE


async def async_invoice() -> Invoice:
    return INVOICE


@pytest.fixture
def waiting(sql):
    """waiting(ref) starts a wait in a thread, and returns its future once it has registered."""

    def start(ref):
        future = pool.submit(ref.wait, 30)
        eventually(lambda: sql("SELECT 1 FROM dbqueue.waiters WHERE job_id = %s", [ref.id]))
        return future

    with ThreadPoolExecutor() as pool:
        yield start


def test_results_arrive_typed(app, note, engine, run):
    refs = [app.job(fn).enqueue(engine) for fn in (invoice, async_invoice)]
    nothing = note.enqueue(engine, "a")
    run()
    for ref in refs:
        assert app.get(engine, ref).result == ref.wait() == asyncio.run(ref.wait_async()) == INVOICE
    assert nothing.wait(timeout=0) is None


def test_an_unstorable_result_never_repeats_the_work(app, engine, run, marks):
    values = [object(), "wrong type", [1] * 2**20]

    @app.job(retry=dbqueue.Retry(attempts=5, wait=0))
    def job(n: int) -> list[int]:
        mark(n)
        return values[n]

    refs = [job.enqueue(engine, n) for n in range(3)]
    run()
    assert sorted(marks()) == ["0", "1", "2"]
    for ref in refs:
        assert app.get(engine, ref).state == "succeeded"
        with pytest.raises(dbqueue.ResultUnavailable, match="could not be stored"):
            ref.wait()


def test_any_text_is_a_result(app, engine, work):
    @app.job
    def echo(value: dict[str, str]) -> dict[str, str]:
        return value

    values = [{"nul": "\0'%s :a \\u0000"}, {"$unstorable": "no"}]
    refs = [echo.enqueue(engine, value) for value in values]
    work()
    assert [ref.wait() for ref in refs] == values


def test_a_wait_raises_the_jobs_failure(note, engine, work):
    failed, discarded = note.enqueue(engine, "broken"), note.enqueue(engine, "discard")
    work()
    with pytest.raises(dbqueue.JobFailed, match="failed: ZeroDivisionError: broken") as caught:
        failed.wait()
    assert caught.value.job.id == failed.id
    with pytest.raises(dbqueue.JobFailed, match="was discarded"):
        asyncio.run(discarded.wait_async())


@pytest.mark.parametrize("end", ["succeed", "fail", "cancel", "delete"])
def test_a_wait_is_woken_and_does_not_poll(app, note, engine, work, waiting, monkeypatch, end):
    resolve = waiter.Waiter._resolve
    looks = []

    def without_polling(self, wait, *seen):
        resolve(self, wait, *seen)
        looks.append(wait)
        wait.due += 3600

    monkeypatch.setattr(waiter.Waiter, "_resolve", without_polling)
    ref = note.enqueue(engine, "broken" if end == "fail" else "a")
    future = waiting(ref)
    eventually(lambda: looks)
    work() if end in ("succeed", "fail") else getattr(app.jobs(engine, id=ref), end)()
    errors = {"succeed": type(None), "delete": dbqueue.JobNotFound}
    assert type(future.exception(20)) is errors.get(end, dbqueue.JobFailed)
    assert len(looks) <= 2


def test_a_wait_that_nothing_wakes_still_ends(note, engine, work, waiting, monkeypatch):
    monkeypatch.setattr(workflows, "announce_ends", lambda db, ids: None)
    future = waiting(note.enqueue(engine, "a"))
    work()
    assert future.result() is None


def test_a_wait_times_out_with_the_jobs_state(note, engine):
    ref = note.enqueue(engine, "a")
    with pytest.raises(TimeoutError, match="still ready"):
        ref.wait(0.05)
    with pytest.raises(TimeoutError, match="still ready"):
        asyncio.run(ref.wait_async(0))


def test_a_wait_explains_an_uncommitted_job(note, engine, monkeypatch):
    monkeypatch.setattr(waiter, "COMMIT_PATIENCE", 0.1)
    with Session(engine) as session:
        ref = note.enqueue(session, "a")
        with pytest.raises(dbqueue.JobNotFound, match="not committed yet"):
            ref.wait()
    with pytest.raises(dbqueue.JobNotFound, match="rolled back"):
        ref.wait()


def test_a_wait_outlives_its_connection(note, engine, work, waiting, sql):
    future = waiting(note.enqueue(engine, "a"))
    assert sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
        " WHERE application_name = 'dbqueue' AND datname = current_database()"
    )
    work()
    assert future.result() is None


def test_a_wait_ends_though_the_database_does_not_answer(note, engine, url, monkeypatch):
    monkeypatch.setattr("dbqueue.refs.GRACE", 0.1)
    ref = note.enqueue(engine, "a")
    with psycopg.connect(url) as migration, pytest.raises(TimeoutError, match="has not said"):
        migration.execute("LOCK dbqueue.jobs")
        ref.wait(0)


def test_many_waits_share_one_thread(app, engine):
    @app.job
    async def double(n: int) -> int:
        return 2 * n

    async def wait_for_all(refs):
        waits = asyncio.gather(*(ref.wait_async(30) for ref in refs))
        await asyncio.sleep(0)
        assert threading.active_count() <= threads + 1
        async with dbqueue.Worker(app):
            return await waits

    threads = threading.active_count()
    refs = app.enqueue_all(engine, map(double.call, range(500)))
    assert asyncio.run(wait_for_all(refs)) == list(range(0, 1000, 2))


@pytest.mark.parametrize("configured", [None, "another"])
def test_a_wait_looks_where_the_job_went(app, url, engine, work, template_url, configured):
    job = app.job(invoice)
    with Session(engine) as session, session.begin(), psycopg.connect(url) as connection:
        refs = [job.enqueue(db) for db in (engine, session, connection)]
        refs += app.enqueue_all(session, [job.call()])
    with engine.begin() as core:
        refs.append(job.enqueue(core))
    work()
    app.database = configured and template_url
    assert [ref.wait(5) for ref in refs] == [INVOICE] * 5


@pytest.mark.parametrize("how", ["prune", "delete"])
def test_a_result_that_is_gone_does_not_pass_for_none(app, note, engine, db, work, how):
    valued, empty = app.job(invoice).enqueue(engine), note.enqueue(engine, "a")
    work()
    pruning.prune_history(db, 0, 100) if how == "prune" else app.jobs(
        engine, state="succeeded"
    ).delete()
    assert empty.wait() is None
    with pytest.raises(dbqueue.ResultUnavailable, match="keep_finished"):
        valued.wait()


def test_a_wait_works_after_drain_with_no_commit(app, url, engine):
    job = app.job(async_invoice)
    with Session(engine) as session:
        ref = job.enqueue(session)
        drain(app, session)
        assert ref.wait() == INVOICE

    async def in_an_async_test():
        engine = create_async_engine(make_url(url).set(drivername="postgresql+asyncpg"))
        async with AsyncSession(engine) as session:
            ref = await job.aenqueue(session)
            await adrain(app, session)
            assert await ref.wait_async() == INVOICE
        await engine.dispose()

    asyncio.run(in_an_async_test())
