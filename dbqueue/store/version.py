"""Which revision of dbqueue's schema a database has."""

from collections.abc import Collection
from typing import Any

import psycopg
from psycopg.sql import SQL, Identifier
from sqlalchemy import Connection

from dbqueue.errors import SetupError

# Four digits, so that revisions compare as text. The last is the one that this release needs.
REVISIONS = ("0001",)


def version_table(schema: str) -> str:
    """Any schema but ours may be shared with the host, and hold the host's `alembic_version`."""
    return "alembic_version" if schema == "dbqueue" else "dbqueue_version"


def current_revision(connection: psycopg.Connection[Any], schema: str) -> str | None:
    table = version_table(schema)
    cursor = connection.cursor(row_factory=psycopg.rows.scalar_row)
    exists = "SELECT true FROM pg_tables WHERE schemaname = %s AND tablename = %s"
    if not cursor.execute(exists, (schema, table), prepare=False).fetchone():
        return None
    latest = SQL("SELECT max(version_num) FROM {}").format(Identifier(schema, table))
    revision: str | None = cursor.execute(latest, prepare=False).fetchone()
    return revision


def require_revision(revision: str | None, schema: str) -> None:
    """A newer revision passes: a release's schema works with the previous release's workers."""
    if revision is None or revision < REVISIONS[-1]:
        state = f"is at revision {revision}, not {REVISIONS[-1]}" if revision else "is not set up"
        flag = "" if schema == "dbqueue" else f" --schema {schema}"
        raise SetupError(f"The schema {schema!r} {state}. Run `dbqueue migrate{flag}`.")


def installed_tables(connection: Connection, names: Collection[str]) -> set[tuple[str | None, str]]:
    """(schema, name) of our version tables, and of the tables among `names` that lie beside one.

    A table that the search path finds is also listed under the schema None.
    """
    rows = connection.exec_driver_sql("""
        SELECT nspname::text, relname::text, pg_table_is_visible(pg_class.oid)
        FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE relkind IN ('r', 'p') AND (
            nspname = 'dbqueue'
            OR nspname IN (SELECT schemaname FROM pg_tables WHERE tablename = 'dbqueue_version')
        )
    """)
    return {
        (found_in, name)
        for schema, name, visible in rows
        if name in names or name == version_table(schema)
        for found_in in ([schema, None] if visible else [schema])
    }
