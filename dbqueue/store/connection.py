"""dbqueue's own connections: opened on demand, and safe behind a pooler in transaction mode."""

import random
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self

import psycopg
from psycopg import sql as compose

from dbqueue.store.database import Database, Rows, for_psycopg, qualify

# Sent with every statement, because a pooler keeps no session state. The store's functions
# rely on a fresh snapshot for each of their statements, whatever the server's default.
PRELUDE = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "


class Connection(Database):
    """Commits each statement by itself, outside `atomic`. For one thread at a time."""

    __slots__ = ("_connection", "_conninfo", "_cursor", "_label", "busy_since")

    def __init__(self, conninfo: str, schema: str, label: str = "dbqueue") -> None:
        self.schema = schema
        self._conninfo = conninfo
        self._label = label
        self.busy_since: float | None = None
        self._connection: psycopg.Connection[Any] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def rows(self, sql: str, /, **params: object) -> Rows:
        return self.results(sql, **params)[-1]

    def results(self, sql: str, /, **params: object) -> list[Rows]:
        """Run several statements in one round trip and one transaction; the rows of each."""
        return self._send(PRELUDE + for_psycopg(sql, self.schema), params)[1:]

    def script(self, sql: str) -> list[Rows]:
        """`results` for finished text, qualified and quoted, where binding would cost too much."""
        return self._send(PRELUDE + sql, None)[1:]

    @contextmanager
    def atomic(self) -> Iterator[None]:
        self._send("BEGIN ISOLATION LEVEL READ COMMITTED", None)
        try:
            yield
        except BaseException:
            self.close()  # a rollback that cannot hang
            raise
        self._send("COMMIT", None)

    def _send(self, sql: str, params: Mapping[str, object] | None) -> list[Rows]:
        connection = self.open()
        cursor = self._cursor
        self.busy_since = time.monotonic()
        try:
            cursor.execute(sql, params)
        except psycopg.Error as error:
            # A server that turned read-only may no longer be the primary: look it up afresh.
            if isinstance(error, psycopg.errors.ReadOnlySqlTransaction) or connection.broken:
                self.close()
            raise
        finally:
            self.busy_since = None
        results: list[Rows] = []
        while not results or cursor.nextset():
            results.append(cursor.fetchall() if cursor.rownumber is not None else [])
        return results

    @property
    def is_open(self) -> bool:
        return self._connection is not None and not self._connection.closed

    def open(self) -> psycopg.Connection[Any]:
        if self._connection is None or self._connection.closed:
            self._connection = psycopg.connect(
                self._conninfo,
                autocommit=True,
                application_name=self._label,
                prepare_threshold=None,
            )
            self._cursor = psycopg.ClientCursor(self._connection)
        return self._connection

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def sever(self) -> None:
        """From another thread: make a statement that hangs fail."""
        if self._connection is not None:
            sever(self._connection)

    def is_pooled(self) -> bool:
        """Whether a pooler stands in between: it gives its clients process ids of its own."""
        return bool(self.value("SELECT pg_backend_pid()") != self.open().info.backend_pid)

    def listen(self, table: str) -> None:
        channel = qualify(f"dbqueue.{table}", self.schema)
        self._send(f"LISTEN {compose.Identifier(channel).as_string()}", None)

    def notify(self, table: str, payload: str) -> None:
        self.rows(f"SELECT pg_notify('dbqueue.{table}', :payload)", payload=payload)


def sever(connection: Any) -> None:
    """Shut the socket of a driver's connection that another thread is using."""
    with suppress(Exception), socket.socket(fileno=socket.dup(connection.fileno())) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)


def new_id() -> int:
    """An id that needs no database. It fits a JSON number, and leaves room to count upwards."""
    return random.SystemRandom().getrandbits(52)
