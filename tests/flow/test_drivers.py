"""Every feature in one transaction, on each kind of `db`, in a schema with another name."""

import asyncio
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from sqlalchemy import NullPool, create_engine, make_url
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import dbqueue
from dbqueue import Concurrency, Rate, Unique, migrate

LATER = datetime.now(UTC) + timedelta(days=1)


@pytest.fixture
def app(empty_url):
    migrate.apply(empty_url, "Other-Jobs")
    return dbqueue.App(empty_url, schema="Other-Jobs")


async def use_everything(app, db, prefix):
    async def do(target, verb, *args):
        answer = getattr(target, prefix + verb)(*args)
        return await answer if prefix else answer

    limits = {"concurrency": Concurrency(1), "rate": Rate(9, 1)}
    once = app.job(name="once", unique=True, **limits)(lambda n: None)
    latest = app.job(name="latest", unique=Unique("{n}", debounce=60))(lambda n, text: None)

    first = await do(once.set(tags="t"), "enqueue", db, 1)
    calls = [once.call(1), once.call(2), latest.call(1, "a"), latest.call(1, "b")]
    refs = await do(app, "enqueue_all", db, calls)
    assert [ref.duplicate for ref in refs] == [True, False, False, True]
    assert (await do(latest.set(run_at=LATER), "enqueue", db, 1, "c")).id == refs[2].id

    tagged = app.jobs(db, name=once, queue="default", tag="t", id=first)
    assert await do(tagged, "reschedule", LATER) == await do(tagged, "cancel") == 1
    assert await do(tagged, "retry") == await do(tagged, "count") == 1
    assert await do(app.jobs(db, name=[], error="E", batch=1), "cancel") == 0
    waiting = app.jobs(db, state="scheduled")
    [job] = [job async for job in waiting] if prefix else waiting
    assert (job.args["text"], job.run_at) == ("c", LATER)
    assert await do(waiting, "delete") == 1

    await do(app, "pause", db, "default")
    await do(app, "resume", db, "default")

    schedules = app.schedules(db)
    for name in ("kept", "dropped"):
        await do(schedules, "add", name, "@yearly", once.call(3))
    for verb in ("pause", "resume", "run", "remove"):
        await do(schedules, verb, "dropped")
    [kept] = await do(schedules, "list")
    assert (kept.name, kept.job["name"], kept.paused) == ("kept", "once", False)


def check_that_a_worker_runs_it(app, work):
    work(app)
    with psycopg.connect(app.database) as db:
        ran = sorted(job.args["n"] for job in app.jobs(db, state="succeeded"))
    assert ran == [1, 2, 3]


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
@pytest.mark.parametrize("level", ["AUTOCOMMIT", "SERIALIZABLE"])
def test_a_session(app, work, driver, level):
    url = make_url(app.database).set(drivername=f"postgresql+{driver}")
    with Session(create_engine(url, poolclass=NullPool, isolation_level=level)) as session:
        asyncio.run(use_everything(app, session, ""))
        session.commit()
    check_that_a_worker_runs_it(app, work)


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_an_async_session(app, work, driver):
    url = make_url(app.database).set(drivername=f"postgresql+{driver}")

    async def main():
        async with AsyncSession(create_async_engine(url, poolclass=NullPool)) as session:
            await use_everything(app, session, "a")
            await session.commit()

    asyncio.run(main())
    check_that_a_worker_runs_it(app, work)


def test_a_psycopg_connection(app, work):
    with psycopg.connect(app.database) as db:
        asyncio.run(use_everything(app, db, ""))
    check_that_a_worker_runs_it(app, work)


def test_an_async_psycopg_connection(app, work):
    async def main():
        async with await psycopg.AsyncConnection.connect(app.database) as db:
            await use_everything(app, db, "a")

    asyncio.run(main())
    check_that_a_worker_runs_it(app, work)
