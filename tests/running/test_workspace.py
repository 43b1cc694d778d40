"""The job's session: its writes commit with the completion, and only for the run that owns it."""

import asyncio
from contextlib import suppress

import pytest
from sqlalchemy import create_engine, event, select, text
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker
from sqlalchemy.pool import NullPool

import dbqueue
from dbqueue import App, Retry, current
from tests.shop import Account, Base, Note

TWICE = Retry(attempts=2, wait=0)


def on(engine, driver="psycopg", create=create_engine, **options):
    return create(engine.url.set(drivername=f"postgresql+{driver}"), poolclass=NullPool, **options)


SETUPS = {
    "url": lambda url, e: App(url),
    "psycopg2": lambda url, e: App(on(e, "psycopg2")),
    "async engine": lambda url, e: App(on(e, "asyncpg", create_async_engine)),
    "autocommit": lambda url, e: App(on(e, isolation_level="AUTOCOMMIT")),
    "repeatable read": lambda url, e: App(on(e, isolation_level="REPEATABLE READ")),
    "serializable": lambda url, e: App(on(e, isolation_level="SERIALIZABLE")),
    "sessionmaker": lambda url, e: App(url, sessionmaker=sessionmaker(e, autobegin=False)),
    "scoped": lambda url, e: App(url, sessionmaker=scoped_session(sessionmaker(e))),
    "binds": lambda url, e: App(
        e, sessionmaker=sessionmaker(binds={Base: e, Note: create_engine("sqlite://")})
    ),
}
ASYNC_SETUPS = {
    "url": lambda url, e: App(url),
    "asyncpg": lambda url, e: App(on(e, "asyncpg", create_async_engine)),
    "autocommit": lambda url, e: App(
        on(e, "asyncpg", create_async_engine, isolation_level="AUTOCOMMIT")
    ),
    "sessionmaker": lambda url, e: App(
        url, async_sessionmaker=async_sessionmaker(on(e, create=create_async_engine))
    ),
}


@pytest.fixture
def account(session):
    session.add(account := Account())
    session.commit()
    return account


def assert_credited_once(app, credit, account, engine, sql, work):
    ref = credit.enqueue(engine, account)
    work(app)
    job = app.get(engine, ref)
    assert (job.state, [error.message for error in job.errors]) == ("succeeded", ["not yet"])
    assert app.jobs(engine, name="follow").count() == 1
    # One transaction wrote both rows.
    assert sql(
        "SELECT balance, accounts.xmin = job.xmin FROM accounts, dbqueue.finished_jobs AS job "
        "WHERE job.id = %s",
        [ref.id],
    ) == [(1, True)]


@pytest.mark.parametrize("setup", SETUPS)
def test_writes_and_jobs_commit_with_the_completion(setup, url, account, engine, sql, work):
    app = SETUPS[setup](url, engine)
    follow = app.job(lambda: None, name="follow")

    @app.job(retry=TWICE)
    def credit(account: Account):
        account.balance += 1
        current().session.flush()
        follow.enqueue(current().session)
        if current().attempt == 1:
            raise ValueError("not yet")

    assert_credited_once(app, credit, account, engine, sql, work)


@pytest.mark.parametrize("setup", ASYNC_SETUPS)
def test_an_async_jobs_writes_commit_with_its_completion(setup, url, account, engine, sql, work):
    app = ASYNC_SETUPS[setup](url, engine)
    follow = app.job(lambda: None, name="follow")

    @app.job(retry=TWICE)
    async def credit(account: Account):
        account.balance += 1
        await current().async_session.flush()
        await follow.aenqueue(current().async_session)
        if current().attempt == 1:
            raise ValueError("not yet")

    assert_credited_once(app, credit, account, engine, sql, work)


def by_returning(session, note):
    session.add(note)


def by_commit(session, note):
    session.add(note)
    session.commit()


def by_block(session, note):
    with session.begin():
        session.add(note)


def by_block_over_an_open_savepoint(session, note):
    with session.begin():
        session.begin_nested()
        session.add(note)


def by_commit_over_an_open_savepoint(session, note):
    session.begin_nested()
    by_commit(session, note)


def by_returning_after_a_swallowed_refusal(session, note):
    with suppress(dbqueue.NotOwned):
        by_commit(session, note)


WAYS = [
    by_returning,
    by_commit,
    by_block,
    by_block_over_an_open_savepoint,
    by_commit_over_an_open_savepoint,
    by_returning_after_a_swallowed_refusal,
]


@pytest.mark.parametrize("setup", ["url", "repeatable read"])
def test_only_the_run_that_owns_the_job_commits(setup, url, account, engine, sql, work):
    app = SETUPS[setup](url, engine)
    told = []
    app.on_error(lambda job, error: told.append(error))

    @app.job
    def write(account: Account, way: int, owned: bool):
        if not owned:  # as if it had been rescued, and had failed elsewhere
            sql(
                "UPDATE dbqueue.jobs SET state = 'failed', claim = NULL WHERE id = %s",
                [current().id],
            )
        WAYS[way](current().session, Note(text=f"{way} {owned}"))

    ways = range(len(WAYS))
    app.enqueue_all(engine, [write.call(account, way, o) for way in ways for o in (True, False)])
    work(app)
    assert sql("SELECT text FROM notes ORDER BY 1") == [(f"{way} True",) for way in ways]
    assert app.jobs(engine, state="succeeded").count() == len(WAYS)
    assert sql("SELECT DISTINCT state, errors FROM dbqueue.jobs") == [("failed", None)]
    assert told == []


def test_the_jobs_own_commit_is_real_and_a_savepoint_locks_no_job(app, session, engine, sql, work):
    @app.job(retry=Retry(attempts=1))
    def write():
        own = current().session
        by_commit(own, Note(text="kept"))
        for name in "ab":
            with own.begin_nested():
                own.add(Note(text=name))
        sql("SELECT FROM dbqueue.jobs FOR UPDATE NOWAIT")
        raise ValueError

    ref = write.enqueue(engine)
    work(app)
    assert app.get(engine, ref).errors[0].type == "ValueError"
    assert sql("SELECT text FROM notes") == [("kept",)]


def test_a_commit_that_fails_is_the_attempts_error(app, session, engine, sql, work):
    sql("INSERT INTO notes VALUES ('taken')")

    @app.job(retry=Retry(attempts=1))
    def write(swallow: bool):
        current().session.add(Note(text="taken"))
        if swallow:
            with suppress(IntegrityError):
                current().session.flush()

    refs = app.enqueue_all(engine, [write.call(False), write.call(True)])
    work(app)
    errors = [app.get(engine, ref).errors[0].type for ref in refs]
    assert errors == ["IntegrityError", "PendingRollbackError"]


def test_a_job_holds_a_connection_only_while_it_uses_one(url, account, engine, work):
    made = []
    app = App(url, sessionmaker=lambda: made.append(1) or Session(engine))

    @app.job
    def call_out(account: Account) -> int:
        account.balance += 1
        return engine.pool.checkedout()

    ref = call_out.enqueue(engine, account)
    app.job(lambda: current().attempt).enqueue(engine)
    work(app)
    assert (engine.pool.checkedout(), len(made)) == (0, 1)
    assert app.get(engine, ref).result == 0


def test_jobs_in_serializable_sessions_do_not_conflict_over_the_queue(url, session, engine, work):
    app = SETUPS["serializable"](url, engine)
    write = app.job(lambda n: current().session.add(Note(text=str(n))), retry=Retry(attempts=1))
    app.enqueue_all(engine, map(write.call, range(60)))
    work(app)
    assert [job.errors[0].message for job in app.jobs(engine, state="failed")] == []
    assert len(session.scalars(select(Note)).all()) == 60


def test_a_scoped_session_is_not_left_to_the_threads_next_job(url, account, engine, sql, work):
    scoped = scoped_session(sessionmaker(engine))
    app = App(url, sessionmaker=scoped)

    @app.job
    def first(account: Account):
        scoped.add(Note(text=str(account in scoped)))

    @app.job
    def second():
        by_commit(scoped, Note(text="second"))

    app.enqueue_all(engine, [first.call(account), second.call()])
    work(app, threads=1)
    assert sorted(sql("SELECT text FROM notes")) == [("True",), ("second",)]


def test_a_session_that_outlives_its_run_fails_whoever_commits_it(app, session, engine, work):
    kept = []
    keep = app.job(
        lambda: kept.append(current().session) or kept[0].add(Note(text="b")), name="keep"
    )
    reuse = app.job(lambda: by_commit(kept[0], Note(text="a")), retry=Retry(attempts=1))
    _, ref = app.enqueue_all(engine, [keep.call(), reuse.call()])
    work(app, threads=1)
    kept[0].close()
    assert app.get(engine, ref).errors[0].type == "NotOwned"


def test_the_wrong_twin_of_the_session_names_the_right_one(app, engine, work):
    @app.job(discard_on=TypeError)
    async def asynchronous():
        await asyncio.sleep(0)
        return current().session

    plain = app.job(lambda: current().async_session, discard_on=TypeError)
    refs = app.enqueue_all(engine, [asynchronous.call(), plain.call()])
    work(app)
    first, second = (app.get(engine, ref).errors[0].message for ref in refs)
    assert "uses `.async_session`" in first
    assert "uses `.session`" in second


@pytest.mark.parametrize(("change", "attempts"), [("host", 0), ("database", 1)])
def test_an_outage_costs_no_attempt_and_a_wrong_setup_shows(
    change, attempts, url, account, engine, work, tmp_path
):
    wrong = engine.url.set(database="missing")
    if change == "host":
        wrong = engine.url.update_query_dict({"host": str(tmp_path)})
    app = App(url, sessionmaker=sessionmaker(create_engine(wrong)))
    ref = app.job(lambda account: None).enqueue(engine, account)
    work(app)
    job = app.get(engine, ref)
    assert (job.started_at is not None, job.attempts, len(job.errors)) == (True, attempts, attempts)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_pooled_connection_that_died_costs_no_attempt(is_async, app, engine, sql):
    backend = text("SELECT pg_backend_pid()")

    async def asynchronous():
        return await current().async_session.scalar(backend)

    job = app.job(asynchronous if is_async else lambda: current().session.scalar(backend))
    with dbqueue.Worker(app):
        first = job.enqueue(engine).wait(30)
        sql("SELECT pg_terminate_backend(%s, 30000)", [first])
        ref = job.enqueue(engine)
        assert ref.wait(30) != first
    assert app.get(engine, ref).errors == []


def test_a_connection_that_turned_read_only_is_replaced(app, session, engine, work):
    @app.job(retry=TWICE)
    def write():
        own = current().session
        if current().attempt == 1:
            own.execute(text("SET default_transaction_read_only = on"))
            own.commit()
        own.add(Note(text="a"))

    ref = write.enqueue(engine)
    work(app, threads=1)
    job = app.get(engine, ref)
    assert (job.state, job.attempts) == ("succeeded", 2)


def test_what_a_listener_sets_for_a_transaction_holds_while_models_load(app, account, engine, work):
    seen = []

    def set_tenant(session, transaction, connection):
        connection.execute(text("SET LOCAL shop.tenant = 'acme'"))

    def look(account, context):
        seen.append(context.session.scalar(text("SHOW shop.tenant")))

    app.job(lambda account: None).enqueue(engine, account)
    event.listen(Session, "after_begin", set_tenant)
    event.listen(Account, "load", look)
    try:
        work(app)
    finally:
        event.remove(Session, "after_begin", set_tenant)
        event.remove(Account, "load", look)
    assert seen == ["acme"]


def test_loading_a_model_spends_no_round_trip_on_a_transaction(app, account, engine, work):
    statuses = []

    def look(account, context):
        driver = context.session.connection().connection.driver_connection
        statuses.append(driver.info.transaction_status)

    app.job(lambda account: None).enqueue(engine, account)
    event.listen(Account, "load", look)
    try:
        work(app)
    finally:
        event.remove(Account, "load", look)
    assert [status.name for status in statuses] == ["IDLE"]


def test_an_error_in_an_after_commit_listener_is_no_failure_of_the_job(url, engine, work, sql):
    maker = sessionmaker(engine)
    app = dbqueue.App(url, sessionmaker=maker)
    errors = []
    app.on_error(lambda job, error: errors.append(error))

    @event.listens_for(maker, "after_commit")
    def complain(session):
        raise RuntimeError("too late to matter")

    @app.job
    def read():
        dbqueue.current().session.execute(text("SELECT 1"))

    read.enqueue(engine)
    work(app)
    assert errors == []
    assert sql("SELECT state, attempts FROM dbqueue.finished_jobs") == [("succeeded", 1)]
