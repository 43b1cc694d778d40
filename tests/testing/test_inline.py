"""`enqueued` and `drain`, in a test's own thread and transaction."""

import asyncio
import getpass
import threading
from datetime import UTC, date, datetime, timedelta
from unittest.mock import patch

import pytest
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import scoped_session, sessionmaker

import dbqueue
from dbqueue import current
from dbqueue.testing import adrain, aenqueued, drain, enqueued
from tests.shop import Account, Note


@pytest.fixture
def app():
    return dbqueue.App()  # it needs no database of its own


@pytest.fixture
def jobs(app):
    @app.job(name="note")
    async def note(day: date):
        current().async_session.add(Note(text=str(day)))

    @app.job(name="credit")
    def credit(account: Account) -> str:
        account.balance += 1
        current().session.commit()
        note.enqueue(current().session, date(2030, 1, 1))
        assert threading.current_thread() is threading.main_thread()
        return getpass.getuser()

    return credit, note


def test_jobs_run_with_the_tests_mocks_and_roll_back_with_it(app, jobs, session, sql):
    credit, note = jobs
    hooked = []
    app.after_perform(lambda job: hooked.append(job.name))
    session.add(account := Account())
    credit.enqueue(session, account)
    note.set(wait=60).enqueue(session, date(2031, 1, 1))
    assert [job.args for job in enqueued(app, session)] == [
        {"account": account},
        {"day": date(2031, 1, 1)},
    ]
    assert [job.name for job in enqueued(app, session, note)] == ["note"]

    with patch("getpass.getuser", return_value="mocked"):
        ran = drain(app, session)
    assert [(job.name, job.result) for job in ran] == [("credit", "mocked"), ("note", None)]
    assert (hooked, account.balance) == (["credit", "note"], 1)
    assert session.scalars(select(Note.text)).all() == ["2030-01-01"]
    session.rollback()
    for table in ("accounts", "notes", "dbqueue.finished_jobs", "dbqueue.workers"):
        assert sql(f"SELECT * FROM {table}") == []


def test_until_includes_what_is_due_by_then_in_order(app, session):
    job = app.job(lambda hours: None)
    for hours in (3, 2, 1):
        job.set(wait=timedelta(hours=hours)).enqueue(session, hours)
    assert drain(app, session) == []
    assert [j.args["hours"] for j in drain(app, session, timedelta(hours=2.5))] == [1, 2]
    assert len(drain(app, session, until=datetime(2100, 1, 1, tzinfo=UTC))) == 1


def test_a_jobs_error_is_raised_and_only_its_own_writes_are_undone(app, session):
    failed = []
    app.on_failed(lambda job, error: failed.append(job.attempt))

    @app.job(retry=dbqueue.Retry(attempts=2))
    def broken():
        current().session.add(Note(text="the job's"))
        current().session.flush()
        raise KeyError("broken")

    session.add(Note(text="the test's"))
    ref = broken.enqueue(session)
    for state in ("scheduled", "failed"):
        with pytest.raises(KeyError, match="broken"):
            drain(app, session, timedelta(minutes=1))
        assert app.get(session, ref).state == state
    assert (failed, session.scalars(select(Note.text)).all()) == ([2], ["the test's"])


def test_a_snooze_or_a_discard_is_an_outcome_and_callbacks_fire(app, session):
    @app.job(name="steer")
    def steer(snooze: bool):
        raise dbqueue.Snooze(0) if snooze else dbqueue.Discard

    steer.enqueue(session, True)
    app.batch(session, [steer.call(False)], on_finish=app.job(lambda: None).call())
    assert [job.state for job in drain(app, session)] == ["ready", "discarded", "succeeded"]


def test_a_scoped_session_is_the_jobs_while_it_runs(session, engine):
    scoped = scoped_session(sessionmaker(engine))
    app = dbqueue.App(sessionmaker=scoped)
    job = app.job(lambda account: account in scoped)
    own = scoped()
    scoped.add(account := Account())
    job.enqueue(scoped, account)
    assert drain(app, scoped)[0].result is True
    assert scoped() is own
    assert account in own
    scoped.remove()


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_an_async_test_drains_both_kinds_of_job(driver, app, jobs, session, engine, sql):
    async def scenario():
        async_engine = create_async_engine(engine.url.set(drivername=f"postgresql+{driver}"))
        async with AsyncSession(async_engine) as own:
            own.add(account := Account())
            await jobs[0].aenqueue(own, account)
            assert len(await aenqueued(app, own)) == 1
            assert [job.state for job in await adrain(app, own)] == ["succeeded"] * 2
            assert await own.scalar(select(Account.balance)) == 1
        await async_engine.dispose()

    asyncio.run(scenario())
    assert sql("SELECT * FROM notes") == []


def test_drain_leaves_an_async_tests_loop_alone(app, jobs, session):
    async def scenario():
        app.job(lambda: None).enqueue(session)
        assert len(drain(app, session)) == 1
        jobs[1].enqueue(session, date.today())
        with pytest.raises(TypeError, match="adrain"):
            drain(app, session)

    asyncio.run(scenario())
