"""Running jobs in a test's own thread and transaction, on the path that a worker takes."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from contextvars import Context
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, TypeAlias

from sqlalchemy import Connection
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session, scoped_session
from sqlalchemy.util import await_only, greenlet_spawn

from dbqueue.app import App
from dbqueue.arguments import Unloaded
from dbqueue.errors import Error, WrongType, WrongValue
from dbqueue.job import Job
from dbqueue.options import checked_time
from dbqueue.origins import DRAINED
from dbqueue.records import JobRecord
from dbqueue.running.host import Host
from dbqueue.running.perform import perform
from dbqueue.running.run import Claim, Run, drive
from dbqueue.running.saving import save_outcomes
from dbqueue.running.verdicts import examine
from dbqueue.selection import Filters
from dbqueue.store import inline, workers, workflows
from dbqueue.store.caller import SessionCaller, connect, sync_face
from dbqueue.store.connection import new_id
from dbqueue.store.database import Database

MOST_RUNS = 10_000

AnySession: TypeAlias = "Session | scoped_session[Any]"
RunAsync: TypeAlias = Callable[[Coroutine[Any, Any, None]], object]


def enqueued(app: App, session: AnySession, f: Job[..., Any] | None = None) -> list[JobRecord]:
    """The jobs that wait, oldest first, with their arguments as the job would get them."""
    filters: Filters = {"state": ["scheduled", "ready", "blocked"]}
    if f is not None:
        filters["name"] = f
    own = _caller(app, session, "enqueued").db
    return [_with_arguments(app, own, job) for job in app.jobs(own, **filters)]


def drain(
    app: App, session: AnySession, until: datetime | timedelta | None = None
) -> list[JobRecord]:
    """Run the jobs that are due, or will be by `until`, and those that they enqueue.

    Returns them in the order in which they ran. A job's error is recorded on it, and raised.
    """
    # Started only for an async job, and never made the thread's loop: the test may have its own.
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    def run_async(job: Coroutine[Any, Any, None]) -> None:
        if asyncio._get_running_loop() is not None:
            job.close()
            raise WrongType(
                "An async test runs async jobs with `await adrain(app, async_session)`."
            )
        runner.run(job, context=Context())

    with closing(runner):
        return _drain(app, session, until, run_async)


async def aenqueued(
    app: App, session: AsyncSession, f: Job[..., Any] | None = None
) -> list[JobRecord]:
    """`enqueued`, for an AsyncSession."""
    return await greenlet_spawn(enqueued, app, sync_face(session, "enqueued"), f)


async def adrain(
    app: App, session: AsyncSession, until: datetime | timedelta | None = None
) -> list[JobRecord]:
    """`drain`, for an AsyncSession. Async jobs run on the test's event loop."""

    def run_async(job: Coroutine[Any, Any, None]) -> None:
        await_only(asyncio.get_running_loop().create_task(job, context=Context()))

    return await greenlet_spawn(_drain, app, sync_face(session, "drain"), until, run_async)


class InlineHost(Host):
    """Each of a job's transactions is a savepoint in the test's."""

    def __init__(self, app: App, db: SessionCaller) -> None:
        super().__init__(app, "test", keeps_history=True)
        self.error: BaseException | None = None
        self._db = db
        self.depth = 0
        self._displaced: object = None  # the test's own session, in a scoped_session

    def session(self) -> Session:
        return self._joined(self._made(self.app.sessionmaker or _plain(Session)))

    def async_session(self) -> AsyncSession:
        session: AsyncSession = self._made(self.app.async_sessionmaker or _plain(AsyncSession))
        self._joined(session.sync_session)
        return session

    def began(self, connection: Connection) -> None:
        pass

    def began_loading(self, connection: Connection) -> None:
        pass

    def failed(self, error: BaseException) -> None:
        self.error = error

    def has_written(self, db: Database) -> bool:
        return inline.writing_depth(db) > self.depth

    def closed(self, maker: Any) -> None:
        super().closed(maker)
        if self._displaced is not None:
            maker.registry.set(self._displaced)
            self._displaced = None

    def _made(self, maker: Any) -> Any:
        """A new session. A scoped_session gives out the job's in place of the test's meanwhile."""
        if hasattr(maker, "registry") and maker.registry.has():
            self._displaced = maker.registry()
            maker.registry.clear()
        return maker()

    def _joined(self, session: Session) -> Session:
        connection = self._db.connection()
        session.get_bind = lambda *_, **__: connection  # type: ignore[method-assign]
        session.join_transaction_mode = "create_savepoint"
        return session


def _plain(kind: Any) -> Callable[[], Any]:
    return lambda: kind(expire_on_commit=False)


def _drain(
    app: App, session: AnySession, until: datetime | timedelta | None, run_async: RunAsync
) -> list[JobRecord]:
    if isinstance(until, timedelta):
        until = datetime.now(UTC) + until
    until = until and checked_time(until, "until")
    app.import_jobs()
    db = _caller(app, session, "drain")
    db.db.flush()
    db.db.info[DRAINED] = True
    host = InlineHost(app, db)
    worker = inline.register_worker(db)
    ran: list[int] = []
    put_off: list[int] = []  # they would come due again and again
    try:
        while run := _claim(db, host, worker, until, put_off):
            host.depth = inline.writing_depth(db)
            run_async(perform(run)) if run.is_async else Context().run(drive, perform(run))
            save_outcomes(db, [run], keeps_history=True)
            workflows.announce_ends(db, [run.id])
            ran.append(run.id)
            if run.outcome is not None:
                put_off.append(run.id)
            if host.error is not None and run.state != "discarded":
                _settle(db)
                raise host.error
            host.error = None
            if len(ran) > MOST_RUNS:
                raise WrongValue(f"drain has run {MOST_RUNS:,} jobs. Does one enqueue itself?")
    finally:
        with suppress(Exception):  # a failed statement has aborted the test's transaction
            workers.remove_worker(db, worker, None)
        db.db.expire_all()
    records = {job.id: job for job in app.jobs(db.db, id=ran)}
    return [records[id] for id in ran if id in records]


def _claim(
    db: Database, host: Host, worker: int, until: datetime | None, put_off: list[int]
) -> Run | None:
    _settle(db)
    claim = Claim(host, new_id(), datetime.now(UTC).timestamp())
    row = inline.claim_next(db, worker, claim.token, until, put_off)
    return row and examine(row, claim, host.app.declarations)


def _settle(db: Database) -> None:
    """Do what workers' upkeep would: enqueue callbacks, and release or cancel children."""
    while True:
        moved = workflows.settle_batches(db, workflows.open_batches(db, 0, MOST_RUNS))
        _, more = workflows.resolve_dependencies(db, 1000)
        if not (moved or more):
            return


def _caller(app: App, session: object, verb: str) -> SessionCaller:
    db = connect(session, app.schema, verb)
    if not isinstance(db, SessionCaller):
        raise WrongType(f"`{verb}` takes a Session, not {type(session).__name__}.")
    return db


def _with_arguments(app: App, session: Session, job: JobRecord) -> JobRecord:
    if (declaration := app.declarations.get(job.name)) is not None:
        with suppress(Error):
            values = declaration.codec.unpack(job.args_json)
            return replace(job, args=values.load(session) if type(values) is Unloaded else values)
    return job
