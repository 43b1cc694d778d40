"""Which revision of dbqueue's schema a database has."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from dbqueue.errors import SetupError
from dbqueue.store.database import DEFAULT_SCHEMA, Database

if TYPE_CHECKING:
    from sqlalchemy import Connection

# Four digits, so that revisions compare as text. The last is the one that this release needs.
REVISIONS = ("0001",)


def version_table(schema: str) -> str:
    """Any schema but ours may be shared with the host, and hold the host's `alembic_version`."""
    return "alembic_version" if schema == DEFAULT_SCHEMA else "dbqueue_version"


def current_revision(db: Database) -> str | None:
    table = version_table(db.schema)
    # Asked first, because selecting from a missing table would abort the caller's transaction.
    exists = "SELECT true FROM pg_tables WHERE schemaname = :schema AND tablename = :table"
    if not db.value(exists, schema=db.schema, table=table):
        return None
    revision: str | None = db.value(f"SELECT max(version_num) FROM dbqueue.{table}")
    return revision


def require_schema(db: Database) -> None:
    """A newer revision passes: a release's schema works with the previous release's workers."""
    revision = current_revision(db)
    if revision is None or revision < REVISIONS[-1]:
        state = f"is at revision {revision}, not {REVISIONS[-1]}" if revision else "is not set up"
        flag = "" if db.schema == DEFAULT_SCHEMA else f" --schema {db.schema}"
        raise SetupError(f"The schema {db.schema!r} {state}. Run `dbqueue migrate{flag}`.")


def installed_tables(
    connection: "Connection", names: Collection[str]
) -> set[tuple[str | None, str]]:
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
