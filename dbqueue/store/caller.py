"""The caller's `db`, of whichever kind, as a `Database` in the caller's transaction.

Async kinds run the same code inside SQLAlchemy's greenlet bridge, through their sync faces.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from sqlalchemy import Connection, Engine, TextClause, inspect, text
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.util import await_only

from dbqueue.errors import WrongType, WrongValue
from dbqueue.store.database import Database, Rows, for_psycopg, qualify

if TYPE_CHECKING:
    import psycopg
    from sqlalchemy.ext import asyncio as aio
    from sqlalchemy.orm import Session, scoped_session

Db: TypeAlias = "Session | scoped_session[Any] | Connection | Engine | psycopg.Connection[Any]"
AsyncDb: TypeAlias = """(
    aio.AsyncSession | aio.async_scoped_session[Any] | aio.AsyncConnection | aio.AsyncEngine
    | psycopg.AsyncConnection[Any]
)"""


class Caller(Database):
    """Sends no SQL until its first statement, and leaves the caller's transaction open."""

    __slots__ = ("_atomic", "db", "model")

    def __init__(self, db: Any, schema: str) -> None:
        self.db = db
        self.schema = schema
        self.model: object = None  # an instance whose bind serves, where a session has several
        self._atomic = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        pass

    @abstractmethod
    def driver_connection(self) -> Any:
        """The driver's own connection: the same object for all that share the transaction."""

    def _commits_each_statement(self) -> bool:
        connection = self.driver_connection()
        return bool(connection.autocommit) and not connection.info.transaction_status

    @contextmanager
    def atomic(self) -> Iterator[None]:
        if self._atomic or not self._commits_each_statement():
            yield
            return
        self.execute("BEGIN")
        self._atomic = True
        ending = "ROLLBACK"
        try:
            yield
            ending = "COMMIT"
        finally:
            self._atomic = False
            self.execute(ending)


class ConnectionCaller(Caller):
    """Goes through SQLAlchemy, which would not commit or roll back what it has not seen."""

    __slots__ = ()

    def connection(self) -> Connection:
        connection: Connection = self.db
        return connection

    def rows(self, sql: str, /, **params: object) -> Rows:
        return self.connection().execute(_text(sql, self.schema), params).all()

    def execute(self, sql: str, /, **params: object) -> None:
        self.connection().execute(_text(sql, self.schema), params)

    def driver_connection(self) -> Any:
        return self.connection().connection.driver_connection

    def _commits_each_statement(self) -> bool:
        return bool(getattr(self.connection().connection.dbapi_connection, "autocommit", False))


class SessionCaller(ConnectionCaller):
    __slots__ = ()

    def connection(self) -> Connection:
        session: Session = self.db
        try:
            return session.connection()
        except UnboundExecutionError:
            if self.model is not None:
                return session.connection(bind_arguments={"mapper": inspect(type(self.model))})
            # SQLAlchemy 2.0 keeps them private.
            by_key = getattr(session, "binds", None) or getattr(session, "_Session__binds", {})
            binds = set(by_key.values())
            if len(binds) == 1:
                return session.connection(bind_arguments={"bind": binds.pop()})
            raise WrongValue(
                "This Session has no single database. Pass the connection that holds the jobs: "
                "session.connection(bind_arguments={'mapper': Model})."
            ) from None


class EngineCaller(ConnectionCaller):
    """An Engine means a transaction of its own."""

    __slots__ = ("_connection",)

    def __enter__(self) -> Self:
        self._connection: Connection | None = None
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self._connection is not None:
            with self._connection as connection:
                if kind is None:
                    connection.commit()

    def connection(self) -> Connection:
        if self._connection is None:
            self._connection = self.db.connect()
        return self._connection


class PsycopgCaller(Caller):
    __slots__ = ()

    def rows(self, sql: str, /, **params: object) -> Rows:
        rows: Rows = self._run(sql, params).fetchall()
        return rows

    def execute(self, sql: str, /, **params: object) -> None:
        self._run(sql, params)

    def driver_connection(self) -> Any:
        return self.db

    def _run(self, sql: str, params: object) -> Any:
        return _cursor_for(self.db.__class__)(self.db).execute(
            for_psycopg(sql, self.schema), params
        )


class AsyncPsycopgCaller(PsycopgCaller):
    __slots__ = ()

    def rows(self, sql: str, /, **params: object) -> Rows:
        rows: Rows = await_only(await_only(self._run(sql, params)).fetchall())
        return rows

    def execute(self, sql: str, /, **params: object) -> None:
        await_only(self._run(sql, params))


class Bridged:
    """An async psycopg connection that is being used from inside the greenlet bridge."""

    def __init__(self, connection: object) -> None:
        self.connection = connection


def connect(db: object, schema: str, verb: str) -> Caller:
    """Use it in a `with`. `verb` is the method that was called, for the error's sake."""
    kind: Any = type(db)
    adapter = _sync_adapter(kind)
    if adapter is not None:
        return adapter(db, schema)
    name = type(db).__name__
    if _async_adapter(kind):
        raise WrongType(f"{name} needs `await ...a{verb}(...)`, not `{verb}(...)`.")
    raise WrongType(
        f"`{verb}` takes the database first: a Session, Connection, Engine or psycopg connection, "
        f"not {name}."
    )


def sync_face(db: object, verb: str) -> Any:
    """What the sync `verb` takes for an async `db`. It works only inside `greenlet_spawn`."""
    kind: Any = type(db)
    adapter = _async_adapter(kind)
    if adapter is None:
        connect(db, "", f"a{verb}")  # raises for what is no database at all
        raise WrongType(f"{type(db).__name__} needs `{verb}(...)`, not `await ...a{verb}(...)`.")
    return adapter(db)


@lru_cache(maxsize=256)
def _sync_adapter(kind: type) -> Callable[[Any, str], Caller] | None:
    import psycopg
    from sqlalchemy.orm import Session, scoped_session

    adapters: dict[type, Callable[[Any, str], Caller]] = {
        Session: SessionCaller,
        scoped_session: lambda db, schema: SessionCaller(db(), schema),
        Connection: ConnectionCaller,
        Engine: EngineCaller,
        psycopg.Connection: PsycopgCaller,
        Bridged: lambda db, schema: AsyncPsycopgCaller(db.connection, schema),
    }
    return next((adapters[base] for base in kind.__mro__ if base in adapters), None)


@lru_cache(maxsize=256)
def _async_adapter(kind: type) -> Callable[[Any], object] | None:
    import psycopg
    from sqlalchemy.ext import asyncio as aio

    adapters: dict[type, Callable[[Any], object]] = {
        aio.AsyncSession: lambda db: db.sync_session,
        aio.async_scoped_session: lambda db: db().sync_session,
        aio.AsyncConnection: lambda db: db.sync_connection,
        aio.AsyncEngine: lambda db: db.sync_engine,
        psycopg.AsyncConnection: Bridged,
    }
    return next((adapters[base] for base in kind.__mro__ if base in adapters), None)


@lru_cache(maxsize=256)
def _cursor_for(kind: Any) -> Callable[[Any], Any]:
    """Our own choice of cursor and rows, whatever factories the caller's connection has."""
    import psycopg
    from psycopg.rows import tuple_row

    cursor: Any = psycopg.Cursor if issubclass(kind, psycopg.Connection) else psycopg.AsyncCursor
    return lambda connection: cursor(connection, row_factory=tuple_row)


@lru_cache(maxsize=1024)
def _text(sql: str, schema: str) -> TextClause:
    return text(qualify(sql, schema))
