"""A job's own session. Whatever it commits, it commits only while the run owns the job."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Engine, event
from sqlalchemy.orm import Session

from dbqueue.arguments import Unloaded
from dbqueue.errors import NotOwned, WrongValue
from dbqueue.running.connections import abandon_commit, commit_early
from dbqueue.running.run import Run, Stop
from dbqueue.store import outcomes, workers
from dbqueue.store.caller import SessionCaller

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession

_KEY = "dbqueue.workspace"


class Workspace:
    """The methods block. An async job calls them through `Run.io`."""

    def __init__(self, run: Run, *, is_async: bool) -> None:
        self._run = run
        self._host = run.claim.host
        self.async_session: AsyncSession | None = self._host.async_session() if is_async else None
        self.session = (
            self.async_session.sync_session if self.async_session else self._host.session()
        )
        self.session.info[_KEY] = self
        self.session.autobegin = True  # changing a model argument must begin a transaction
        self.db = SessionCaller(self.session, self._host.app.schema)
        self.connections: list[Any] = []  # the pool's handles, which go dead on their return
        self.refused = False  # a commit has failed the ownership check
        self._in_use: list[Connection] = []
        self._engines: set[Engine] = set()
        self._vouching: Connection | None = None  # the one on which ownership was last checked
        self._only_reading = False
        self._guarded = True
        self._finishing = False
        self._releasing: object = None  # the savepoint that was last about to be released

    @classmethod
    def of(cls, run: Run) -> "Workspace":
        if run.workspace is None:
            run.workspace = cls(run, is_async=run.is_async)
        return run.workspace

    def load(self, values: Unloaded) -> dict[str, Any]:
        """Load the models, and give the connection back: the job may not need one for long."""
        if self.session.in_transaction():  # a hook began it, and may have set something up
            return values.load(self.session)
        self._only_reading = True
        try:
            self.session.begin()
            loaded = values.load(self.session)
        finally:
            self._only_reading = False
        self.release()
        return loaded

    def release(self) -> None:
        """End a transaction that has only read, and leave what it loaded as it is."""
        expires = self.session.expire_on_commit
        self.session.expire_on_commit = False
        try:
            self._commit_unguarded()
        finally:
            self.session.expire_on_commit = expires

    def has_open_writes(self) -> bool:
        if not self.session.in_transaction():
            return False
        self.session.flush()
        return self._host.has_written(self.db)

    def finish(self) -> None:
        """Commit the open writes and the job's completion as one."""
        run = self._run
        self.session.flush()
        claims = {run.claim.token: [run.id]}
        results = {str(run.id): run.result} if run.result else {}
        # Deleting a progress row that the monitor has updated would fail under REPEATABLE READ.
        history = self._host.keeps_history or run.progress is not None
        while True:
            missed, run.watched = outcomes.finish_if_owned(self.db, claims, results, history)
            if not missed:
                break
            self.hold_job()  # waits for whoever had the row locked
        self._vouching = self.db.connection()
        self._finishing = True
        self._commit_unguarded()

    def hold_job(self) -> None:
        run = self._run
        if not outcomes.hold_if_owned(self.db, run.id, run.claim.token):
            run.stop = Stop.TAKEN
            self.refused = True
            raise NotOwned(
                f"Job {run.id} was cancelled, deleted or given to another worker, "
                "so this run may not commit."
            )
        self._vouching = self.db.connection()

    def is_cancelling(self) -> bool | None:
        """After a rollback. None if the session's database has no job under this run's claim."""
        try:
            return workers.is_cancelling(self.db, self._run.id, self._run.claim.token)
        finally:
            self.roll_back()

    def drop_idle_connections(self) -> None:
        """A pool would keep its connections to a server that is no longer the primary for ever."""
        for engine in self._engines:
            if engine.dialect.name == "postgresql":
                with suppress(Exception):
                    engine.dispose()

    def roll_back(self) -> None:
        try:
            self.session.rollback()
        except Exception:  # its connection is gone, and the transaction with it
            with suppress(Exception):
                self.session.invalidate()

    def close(self) -> None:
        app = self._host.app
        with suppress(Exception):
            self.session.close()
        with suppress(Exception):  # its scope may have ended
            self._host.closed(app.async_sessionmaker if self.async_session else app.sessionmaker)
        # A session that outlives its run, in some global, must not commit for it.
        self._run.workspace = None

    def _commit_unguarded(self) -> None:
        self._guarded = False
        try:
            self.session.commit()
        finally:
            self._guarded = True
            self._finishing = False

    def _before_commit(self) -> None:
        # Releasing a savepoint needs no check. But a commit that encloses an open savepoint looks
        # like its release, and is told by the second event that follows.
        savepoint = self.session.get_nested_transaction()
        commits = savepoint is None or savepoint is self._releasing
        self._releasing = savepoint
        if self._guarded and commits:
            self.session.flush()  # first, so that the job's row is not locked while this waits
            self.hold_job()

    def _before_connection_commits(self, connection: Connection) -> None:
        transaction = self.session.get_transaction()
        if transaction is None:  # in a test, the connection outlives the run
            return
        try:
            if transaction.is_active:  # so it is not the session that commits
                raise WrongValue(
                    "A commit on the connection of a job's session would skip the ownership "
                    "check. Use session.commit()."
                )
            if connection is self._vouching:
                # Last, or another database's failure would lose writes that are recorded as done.
                commit_early(other for other in self._in_use if other is not connection)
        except BaseException:
            abandon_commit(connection)
            raise

    def _after_commit(self) -> None:
        if self._finishing and not self.session.in_nested_transaction():
            self._run.state = "succeeded"

    def _after_begin(self, connection: Connection) -> None:
        self.connections = [c for c in self.connections if c.is_valid] + [connection.connection]
        self._host.connected(connection)
        if not self._only_reading:
            self._watch(connection)
            self._host.began(connection)
        elif not self._is_observed():
            self._host.began_loading(connection)

    def _watch(self, connection: Connection) -> None:
        if connection not in self._in_use:  # a savepoint begins on the same one
            self._in_use = [c for c in self._in_use if not c.closed] + [connection]
            self._engines.add(connection.engine)
            event.listen(connection, "commit", self._before_connection_commits)

    def _is_observed(self) -> bool:
        """Whether a listener of the user's may set up each transaction, as for row security."""
        events: Any = self.session.dispatch
        return len(events.after_begin) > 1 or bool(events.do_orm_execute)


# On the class, since adding listeners to each session would cost more than a whole no-op job.
@event.listens_for(Session, "before_commit")
def _before_commit(session: Session) -> None:
    if workspace := session.info.get(_KEY):
        workspace._before_commit()


# First, so that an error in a listener of the user's cannot hide that the job has succeeded.
@event.listens_for(Session, "after_commit", insert=True)
def _after_commit(session: Session) -> None:
    if workspace := session.info.get(_KEY):
        workspace._after_commit()


# First, so that what a listener of the user's sends is already inside a real transaction.
@event.listens_for(Session, "after_begin", insert=True)
def _after_begin(session: Session, _: object, connection: Connection) -> None:
    if workspace := session.info.get(_KEY):
        workspace._after_begin(connection)
