"""Throwaway databases, for tests."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from psycopg.sql import SQL, Composed, Identifier

from dbqueue.urls import conninfo, parameters, with_database


@contextmanager
def scratch_database(server: str, template: str | None = None) -> Iterator[str]:
    """Yields the URL of a new database on `server`: empty, or a copy of the one at `template`."""
    name = f"dbqueue_test_{uuid.uuid4().hex[:12]}"
    source = parameters(template)["dbname"] if template else "template1"
    _run(server, SQL("CREATE DATABASE {} TEMPLATE {}").format(Identifier(name), Identifier(source)))
    try:
        yield with_database(server, name)
    finally:
        _run(server, SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(Identifier(name)))


def _run(server: str, statement: Composed) -> None:
    with psycopg.connect(conninfo(server), autocommit=True) as connection:
        connection.execute(statement)
