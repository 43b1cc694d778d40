"""Handling the connections under a job's session. SQLAlchemy has no public way to do some of it."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection


def leave_autocommit(connection: Connection) -> None:
    """Give it real transactions until it returns to its pool, however it came by AUTOCOMMIT."""
    handle: Any = connection.connection
    dialect = connection.dialect
    if dialect.name == "postgresql" and handle.dbapi_connection.autocommit:
        dialect.set_isolation_level(handle.dbapi_connection, "READ COMMITTED")
        handle._connection_record.finalize_callback.append(
            lambda driver: dialect.set_isolation_level(driver, "AUTOCOMMIT")
        )


def commit_early(connections: Iterable[Connection]) -> None:
    """Unlike `commit()`, this lets their session commit them again, to no effect."""
    for connection in connections:
        if connection.in_transaction():
            connection._commit_impl()


def abandon_commit(connection: Connection) -> None:
    """After an error in a commit event, SQLAlchemy would pool it with its transaction open."""
    with suppress(Exception):  # it is gone, and the transaction with it
        connection.dialect.do_rollback(connection.connection)
