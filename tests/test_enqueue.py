"""A job is a row in the caller's transaction, whatever kind of `db` holds that."""

import asyncio
import copy
import inspect
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from psycopg.rows import dict_row
from sqlalchemy import create_engine, text
from sqlalchemy.ext import asyncio as aio
from sqlalchemy.orm import Session, scoped_session, sessionmaker

import dbqueue
from dbqueue import migrate
from tests.shop import Base

KINDS = [
    *(
        f"{kind} {driver}"
        for kind in ("session", "connection")
        for driver in ("psycopg", "psycopg2")
    ),
    *(f"async {kind} {d}" for kind in ("session", "connection") for d in ("psycopg", "asyncpg")),
    "scoped psycopg",
    "binds psycopg",
    "raw psycopg",
    "async scoped asyncpg",
    "async binds asyncpg",
    "async raw psycopg",
]


async def done(value):
    return await value if inspect.isawaitable(value) else value


async def opened(stack, name, url, engine, autocommit=False):
    *is_async, kind, driver = name.split()
    if kind == "raw":
        connection = psycopg.AsyncConnection if is_async else psycopg.Connection
        db = await done(connection.connect(url, row_factory=dict_row, autocommit=autocommit))
    else:
        engine = (aio.create_async_engine if is_async else create_engine)(
            engine.url.set(drivername=f"postgresql+{driver}"),
            **({"isolation_level": "AUTOCOMMIT"} if autocommit else {}),
        )
        stack.push_async_callback(lambda: done(engine.dispose()))
        session = aio.AsyncSession if is_async else Session
        if kind == "scoped" and is_async:
            db = aio.async_scoped_session(aio.async_sessionmaker(engine), lambda: 1)
        elif kind == "scoped":
            db = scoped_session(sessionmaker(engine))
        elif kind == "connection":
            db = await done(engine.connect())
        else:
            db = session(binds={Base: engine}) if kind == "binds" else session(engine)
    stack.push_async_callback(lambda: done(db.close()))
    return db


def verb(owner, name, kind):
    method = getattr(owner, f"a{name}" if kind.startswith("async") else name)
    return lambda *args, **kwargs: done(method(*args, **kwargs))


@pytest.fixture
def ping(app):
    @app.job(name="ping")
    def ping(n: int, note: str = "") -> None:
        pass

    return ping


def stored(sql):
    return [args["n"] for (args,) in sql("SELECT args FROM dbqueue.jobs ORDER BY id")]


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_commits_and_rolls_back_with_its_caller(kind, app, ping, url, engine, sql):
    enqueue, enqueue_all = verb(ping, "enqueue", kind), verb(app, "enqueue_all", kind)
    audit = app.job(lambda n: None, name="audit")
    hooked = app.job(lambda n: None, name="hooked", unique=True)
    hooked.after_enqueue(lambda job: audit.enqueue(job.db, job.args["n"] + 1))
    at = datetime(2100, 1, 1, tzinfo=UTC)
    labelled = ping.set(run_at=at, tags=["a'b", "{c}"], meta={"day": at.date()}, priority=-1)

    async def scenario():
        async with AsyncExitStack() as stack:
            db = await opened(stack, kind, url, engine)
            await enqueue(db, 0)
            await verb(hooked, "enqueue", kind)(db, 0)
            await done(db.rollback())

            first = await verb(labelled, "enqueue", kind)(db, 1, note="100% :n \0 é")
            with pytest.raises(TypeError, match="'n'"):
                await enqueue(db, "2")
            alike = await enqueue_all(db, (ping.call(n) for n in (2, 3)))
            mixed = await enqueue_all(db, [ping.set(wait=60).call(4), hooked.call(5)])
            job = await verb(app, "get", kind)(db, first.id)
            assert (job.state, job.run_at, job.priority) == ("scheduled", at, -1)
            assert (job.tags, job.meta) == (["a'b", "{c}"], {"day": at.date()})
            assert job.args == {"n": 1, "note": "100% :n \0 é"}
            assert stored(sql) == []
            await done(db.commit())
            return [ref.id for ref in (first, *alike, *mixed)]

    ids = asyncio.run(scenario())
    assert stored(sql) == [1, 2, 3, 4, 5, 6]
    assert [app.get(engine, id).args["n"] for id in ids] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    "kind", ["session psycopg2", "raw psycopg", "async session asyncpg", "async raw psycopg"]
)
def test_in_autocommit_each_call_is_all_or_nothing(kind, app, ping, url, engine, sql, monkeypatch):
    monkeypatch.setattr("dbqueue.enqueue.JOBS_A_STATEMENT", 2)

    async def scenario():
        async with AsyncExitStack() as stack:
            db = await opened(stack, kind, url, engine, autocommit=True)
            enqueue_all = verb(app, "enqueue_all", kind)
            with pytest.raises(TypeError):
                await enqueue_all(db, map(ping.call, [7, 8, 9, "x"]))
            await verb(ping, "enqueue", kind)(db, 1)
            await enqueue_all(db, map(ping.call, [2, 3, 4]))
            assert stored(sql) == [1, 2, 3, 4]

    asyncio.run(scenario())


def test_a_refused_call_takes_back_those_before_it(app, ping, session, sql, monkeypatch):
    monkeypatch.setattr("dbqueue.enqueue.JOBS_A_STATEMENT", 2)
    ping.enqueue(session, 1)
    with pytest.raises(TypeError):
        app.enqueue_all(session, map(ping.call, [7, 8, 9, "x"]))
    session.commit()
    assert stored(sql) == [1]


def test_a_savepoints_rollback_drops_its_job(ping, session, sql):
    ping.enqueue(session, 1)
    savepoint = session.begin_nested()
    ping.enqueue(session, 2)
    savepoint.rollback()
    session.commit()
    assert stored(sql) == [1]


def test_an_engine_means_a_transaction_of_its_own(app, ping, engine, sql):
    async def from_async_engine():
        async_engine = aio.create_async_engine(engine.url)
        await ping.aenqueue(async_engine, 2)
        await async_engine.dispose()

    ping.enqueue(engine, 1)
    asyncio.run(from_async_engine())
    assert stored(sql) == [1, 2]
    assert engine.pool.checkedout() == 0


def test_no_job_starts_before_its_commit(app, ping, session, engine, work):
    ref = ping.enqueue(session, 1)
    work(app)
    assert app.get(engine, ref) is None
    assert app.get(session, ref).state == "ready"
    session.commit()
    work(app)
    assert app.get(engine, ref).state == "succeeded"


def test_a_wrong_call_is_refused_before_any_sql():
    app = dbqueue.App(max_bytes=100)
    unbound = Session()  # any statement would raise another error

    @app.job
    def greet(name: str, *, loud: bool = False): ...

    for kind, message, call in [
        (TypeError, "'name'", lambda: greet.enqueue(unbound)),
        (TypeError, "'loud'", lambda: greet.enqueue(unbound, "a", lout=True)),
        (TypeError, "'name'", lambda: greet.enqueue(unbound, 1)),
        (TypeError, "database first", lambda: greet.enqueue("a")),
        (ValueError, "max_bytes", lambda: greet.enqueue(unbound, "é" * 50)),
        (ValueError, "max_bytes", lambda: app.enqueue_all(unbound, [greet.call("a" * 100)])),
        (TypeError, r"f\.call", lambda: app.enqueue_all(unbound, [greet])),
        (TypeError, "list of calls", lambda: app.enqueue_all(unbound, greet.call("a"))),
        (TypeError, "meta", lambda: greet.set(meta={"a": object()}).enqueue(unbound, "a")),
        (ValueError, "time zone", lambda: greet.set(run_at=datetime(2030, 1, 1))),
        (ValueError, "not both", lambda: greet.set(wait=1, run_at=datetime.now(UTC))),
        (ValueError, "wait", lambda: greet.set(wait=float("nan"))),
        (ValueError, "32 bits", lambda: greet.set(priority=2**31)),
        (ValueError, "--queues", lambda: greet.set(queue="a,b")),
        (ValueError, "tag", lambda: greet.set(tags=["\0"])),
        (TypeError, "Did you mean 'queue'", lambda: greet.set(queu="a")),
        (TypeError, "aenqueue", lambda: greet.enqueue(aio.AsyncSession(), "a")),
        (TypeError, "aenqueue_all", lambda: app.enqueue_all(aio.AsyncSession(), [])),
        (TypeError, r"needs `enqueue\(", lambda: asyncio.run(greet.aenqueue(unbound, "a"))),
        (TypeError, r"needs `enqueue_all", lambda: asyncio.run(app.aenqueue_all(unbound, []))),
    ]:
        with pytest.raises(kind, match=message) as raised:
            call()
        assert isinstance(raised.value, dbqueue.Error)
    assert not unbound.in_transaction()


def test_set_makes_a_copy_and_a_wait_counts_from_now(app, ping, session):
    began = session.scalar(text("SELECT now() FROM pg_sleep(0.01)"))
    later = ping.set(queue="low", wait=timedelta(hours=1)).set(priority=3)
    changed, plain = (app.get(session, job.enqueue(session, 1)) for job in (later, ping))
    assert (changed.queue, changed.priority, changed.state) == ("low", 3, "scheduled")
    assert changed.run_at >= began + timedelta(hours=1, seconds=0.01)
    assert (plain.queue, plain.priority, plain.state) == ("default", 0, "ready")
    assert plain.args == {"n": 1}


def test_jobs_start_by_priority_then_time_then_id(app, engine, work):
    ran = []
    note = app.job(lambda n: ran.append(n), name="note")
    early = note.set(run_at=datetime(2020, 1, 1, tzinfo=UTC))
    app.enqueue_all(engine, [note.call(4), early.call(2), early.call(3)])
    note.set(priority=-1).enqueue(engine, 1)
    work(app, threads=1)
    assert ran == [1, 2, 3, 4]


def test_a_plain_insert_and_a_call_by_name_are_jobs(app, engine, sql, work):
    ran, hooked = [], []

    @app.job(name="remind", retry=dbqueue.Retry(attempts=2, wait=0))
    async def remind(at: datetime):
        ran.append(at)
        raise ValueError

    remind.before_enqueue(hooked.append)
    at = datetime(2030, 1, 1, tzinfo=UTC)
    sql(
        """INSERT INTO dbqueue.jobs (name, args) VALUES ('remind', '{"at": "2030-01-01T00:00Z"}')"""
    )
    sql("INSERT INTO dbqueue.jobs (name, args, run_at) VALUES ('remind', '{}', '2100-01-01')")
    dbqueue.App().enqueue_all(engine, [dbqueue.Call("remind", {"at": at}, queue="low")])
    work(app)
    assert (ran, hooked) == ([at] * 4, [])
    states = sql("SELECT state, attempts FROM dbqueue.jobs ORDER BY id")
    assert states == [("failed", 2), ("scheduled", 0), ("failed", 2)]


def test_everything_works_in_another_schema(url, session, sql, work):
    migrate.apply(url, "My-Jobs")
    app = dbqueue.App(url, schema="My-Jobs")
    child = app.job(lambda: "dbqueue.jobs", name="child")
    parent = app.job(lambda: child.enqueue(dbqueue.current().session).id, name="parent")
    ref = parent.enqueue(session)
    session.commit()
    work(app)
    assert app.get(session, app.get(session, ref).result).result == "dbqueue.jobs"
    assert sql("SELECT count(*) FROM dbqueue.finished_jobs") == [(0,)]


def test_the_exported_tables_match_the_schema(ping, engine):
    ping.enqueue(engine, 1)
    with engine.connect() as connection:
        (row,) = connection.execute(dbqueue.jobs.select())
        assert (row.name, row.args, row.state, row.attempts) == ("ping", {"n": 1}, "ready", 0)
        for table in (dbqueue.jobs, dbqueue.finished_jobs):
            real = engine.dialect.get_columns(connection, table.name, table.schema)
            types = {column["name"]: column["type"].compile(engine.dialect) for column in real}
            for column in table.columns:
                assert column.type.compile(engine.dialect) == types[column.name].split(" COLL")[0]


def test_the_refs_of_enqueue_all_work_as_a_list(app, engine, sql):
    def two():
        return app.enqueue_all(engine, [dbqueue.Call("a"), dbqueue.Call("b")])

    refs = [*copy.copy(two()), *([] + two()), *(two() + two())[1:], two().pop()]  # noqa: RUF005
    ids = [id for (id,) in sql("SELECT id FROM dbqueue.jobs ORDER BY id")]
    assert [ref.id for ref in refs] == ids[:4] + ids[5:8] + ids[9:]
    assert app.enqueue_all(engine, []) == []
