"""Ways in which a job's writes could commit apart from its completion, or its completion loop."""

from contextlib import suppress

import pytest
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

import dbqueue
from dbqueue import App, Retry, current
from dbqueue.store.scratch import scratch_database
from tests.shop import Base, Note

ONCE, TWICE = Retry(attempts=1), Retry(attempts=2, wait=0)
WRITE = text("INSERT INTO notes VALUES ('written')")


@pytest.fixture
def connect(url):
    engines = []

    def connect(url=url, driver="psycopg", **options):
        url = make_url(url).set(drivername=f"postgresql+{driver}")
        engines.append(create_engine(url, **options))
        return engines[-1]

    yield connect
    for engine in engines:
        engine.dispose()


def test_a_commit_on_the_sessions_connection_is_refused(app, session, engine, sql, work):
    @app.job(retry=ONCE)
    def plain():
        current().session.execute(WRITE)
        current().session.connection().commit()

    @app.job(retry=ONCE)
    async def asynchronous():
        connection = await current().async_session.connection()
        await connection.execute(WRITE)
        await connection.commit()

    refs = app.enqueue_all(engine, [plain.call(), asynchronous.call()])
    work(app)
    assert sql("SELECT text FROM notes") == []
    assert all("session.commit()" in app.get(engine, ref).errors[0].message for ref in refs)


def test_a_refused_commit_leaves_no_writes_in_the_pool(url, connect, session, engine, sql, work):
    pooled = connect(pool_size=1, max_overflow=0)
    app = App(url, sessionmaker=sessionmaker(pooled))

    @app.job
    def careless():
        with current().session as own, suppress(dbqueue.Error):
            own.execute(WRITE)
            own.connection().commit()

    careless.enqueue(engine)
    work(app)
    with pooled.begin() as connection:
        connection.execute(text("SELECT 1"))
    assert sql("SELECT text FROM notes") == []


AUTOCOMMITS = {
    "level": lambda connect: connect(isolation_level="AUTOCOMMIT"),
    "psycopg2": lambda connect: connect(driver="psycopg2", isolation_level="AUTOCOMMIT"),
    "connect_args": lambda connect: connect(connect_args={"autocommit": True}),
    "view": lambda connect: connect().execution_options(isolation_level="AUTOCOMMIT"),
}


@pytest.mark.parametrize("through", ["bind", "binds", "both"])
@pytest.mark.parametrize("kind", AUTOCOMMITS)
def test_an_engine_in_autocommit_has_transactions_for_jobs_only(
    kind, through, url, connect, session, engine, sql, work
):
    loose = AUTOCOMMITS[kind](connect)
    bind, binds = None if through == "binds" else loose, {} if through == "bind" else {Base: loose}
    app = App(url, sessionmaker=sessionmaker(bind, binds=binds))

    @app.job(retry=TWICE)
    def write():
        current().session.add(Note(text=f"attempt {current().attempt}"))
        current().session.flush()
        assert current().attempt == 2

    write.enqueue(engine)
    work(app)
    together = "SELECT text, notes.xmin = job.xmin FROM notes, dbqueue.finished_jobs AS job"
    assert sql(together) == [("attempt 2", True)]
    for user in (loose, getattr(loose, "_proxied", loose)):  # a view shares its pool
        with user.connect() as connection:
            assert connection.connection.dbapi_connection.autocommit is (user is loose)


def test_an_async_engine_in_autocommit_has_transactions_too(url, session, engine, sql, work):
    asyncpg = engine.url.set(drivername="postgresql+asyncpg")
    loose = create_async_engine(asyncpg, isolation_level="AUTOCOMMIT")
    app = App(url, async_sessionmaker=async_sessionmaker(binds={Base: loose}))
    app.on_worker_stop(loose.dispose)

    @app.job(retry=TWICE)
    async def write():
        current().async_session.add(Note(text=f"attempt {current().attempt}"))
        await current().async_session.flush()
        assert current().attempt == 2

    write.enqueue(engine)
    work(app)
    assert sql("SELECT text FROM notes") == [("attempt 2",)]


@pytest.mark.parametrize("in_a_step", [False, True])
def test_another_database_commits_before_the_job_does(
    in_a_step, url, empty_url, connect, engine, work
):
    other = connect(empty_url)
    with other.begin() as connection:
        connection.execute(text("CREATE TABLE notes (text text UNIQUE INITIALLY DEFERRED)"))
        connection.execute(text("INSERT INTO notes VALUES ('taken')"))
    app = App(url, sessionmaker=sessionmaker(engine, binds={Note: other}))

    def add(name):
        current().session.add(Note(text="taken" if current().attempt == 1 else name))

    @app.job(retry=TWICE)
    def write(name: str):
        current().step("add", add, name) if in_a_step else add(name)

    # Many, because SQLAlchemy commits a session's connections in any order.
    refs = app.enqueue_all(engine, [write.call(str(number)) for number in range(30)])
    work(app)
    with other.connect() as connection:
        assert connection.scalar(text("SELECT count(*) FROM notes")) == 31
    assert {app.get(engine, ref).errors[0].type for ref in refs} == {"IntegrityError"}


@pytest.mark.parametrize("change", ["cancel", "delete"])
def test_a_job_that_ends_itself_in_its_session_fails_and_does_not_loop(change, app, engine, work):
    runs, told = [], []
    app.on_failed(lambda job, error: told.append(str(error)))

    @app.job(retry=TWICE)
    def tidy_up():
        runs.append(current().attempt)
        if len(runs) < 10:
            getattr(app.jobs(current().session, name=tidy_up), change)()

    ref = tidy_up.enqueue(engine)
    work(app)
    assert (runs, app.get(engine, ref).state) == ([1, 2], "failed")
    assert len(told) == 1 and "itself" in told[0]


def test_a_session_on_another_queues_database_fails_the_job_and_does_not_loop(
    url, server_url, template_url, connect, engine, work
):
    runs = []
    with scratch_database(server_url, template_url) as elsewhere:
        app = App(url, sessionmaker=sessionmaker(connect(elsewhere)))

        @app.job(retry=TWICE)
        def read():
            runs.append(current().attempt)
            if len(runs) < 10:
                current().session.execute(text("SELECT 1"))

        ref = read.enqueue(engine)
        work(app)
    job = app.get(engine, ref)
    assert (runs, job.state) == ([1, 2], "failed")
    assert "another database" in job.errors[0].message


def test_the_apps_own_pool_lets_go_of_a_server_that_turned_read_only(
    url, connect, session, engine, work
):
    pooled = connect()
    with pooled.connect() as one, pooled.connect() as other:
        for connection in (one, other):
            connection.execute(text("SET default_transaction_read_only = on"))
            connection.commit()
    app = App(url, sessionmaker=sessionmaker(pooled))

    @app.job(retry=TWICE)
    def write():
        with current().session.begin():
            current().session.execute(WRITE)

    ref = write.enqueue(engine)
    work(app)
    job = app.get(engine, ref)
    assert (job.state, job.attempts) == ("succeeded", 2)
