"""One app a test, with a table `marks` for its jobs' writes, and ways to run them."""

import asyncio

import pytest
from sqlalchemy import make_url
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

import dbqueue
from dbqueue.store.connection import Connection
from dbqueue.testing import adrain, drain
from tests.workflows.marks import Base, mark


@pytest.fixture
def app(url, engine):
    Base.metadata.create_all(engine)
    return dbqueue.App(url, retry=dbqueue.Retry(attempts=1))


@pytest.fixture
def db(url):
    """For stepping what workers' upkeep does."""
    with Connection(url, "dbqueue") as db:
        yield db


@pytest.fixture
def marks(sql):
    return lambda: [text for (text,) in sql("SELECT text FROM marks ORDER BY id")]


@pytest.fixture
def work(app):
    """work(**settings) runs a worker until nothing is due."""

    def work(**settings):
        with dbqueue.Worker(app, burst=True, **settings) as worker:
            assert worker.wait(30)

    return work


@pytest.fixture(params=["worker", "no history", "drain", "adrain"])
def run(request, app, url, engine, work):
    """run() runs whatever is due, in each of the ways that there are, and commits."""

    def drain_and_commit():
        with Session(engine) as session:
            try:
                drain(app, session)
            finally:
                session.commit()

    async def adrain_and_commit():
        engine = create_async_engine(make_url(url).set(drivername="postgresql+psycopg"))
        async with AsyncSession(engine) as session:
            try:
                await adrain(app, session)
            finally:
                await session.commit()
                await engine.dispose()

    def past_failures(drain_once):
        while True:
            try:
                return drain_once()
            except ZeroDivisionError:  # how jobs here fail on purpose
                continue

    return {
        "worker": work,
        "no history": lambda: work(keep_finished=0),
        "drain": lambda: past_failures(drain_and_commit),
        "adrain": lambda: past_failures(lambda: asyncio.run(adrain_and_commit())),
    }[request.param]


@pytest.fixture
def note(app):
    """A job that leaves its text as a mark. It fails while its text is in `note.broken`."""

    @app.job
    def note(text: str) -> None:
        if text in note.broken:
            raise ZeroDivisionError(text)
        if text == "discard":
            raise dbqueue.Discard
        mark(text)

    note.broken = {"broken"}
    return note
