"""Creates and upgrades dbqueue's schema: by itself, or as a step of the host's Alembic history."""

from dbqueue.errors import SetupError
from dbqueue.migrate import scripts
from dbqueue.store.connection import Connection
from dbqueue.store.database import DEFAULT_SCHEMA
from dbqueue.store.version import REVISIONS, current_revision, require_schema
from dbqueue.urls import DatabaseName, conninfo

__all__ = ["apply", "check", "downgrade", "sql", "upgrade"]


def apply(database: DatabaseName, schema: str = DEFAULT_SCHEMA) -> bool:
    """Brings the schema up to date, and tells whether it was behind. Several at once are safe."""
    wait_for_turn, *steps = scripts.upgrade_to(REVISIONS[-1], schema)
    with Connection(conninfo(database), schema, "dbqueue migrate") as db:
        connection = db.open()
        with db.atomic():
            connection.execute(wait_for_turn)
            before = current_revision(db)
            for step in steps:
                connection.execute(step)
            return current_revision(db) != before


def check(database: DatabaseName, schema: str = DEFAULT_SCHEMA) -> None:
    """Raises a SetupError if the schema is missing or behind. Changes nothing."""
    with Connection(conninfo(database), schema, "dbqueue migrate") as db:
        require_schema(db)


def sql(schema: str = DEFAULT_SCHEMA) -> str:
    """A script that does what `apply` does, from any earlier revision."""
    statements = [
        "BEGIN ISOLATION LEVEL READ COMMITTED",
        *scripts.upgrade_to(REVISIONS[-1], schema),
        "COMMIT",
    ]
    return ";\n\n".join(statements) + ";\n"


def upgrade(revision: str, schema: str = DEFAULT_SCHEMA) -> None:
    """In the host's Alembic revision: brings dbqueue's schema up to `revision`."""
    run_in_alembic(*scripts.upgrade_to(revision, schema))


def downgrade(revision: str, schema: str = DEFAULT_SCHEMA) -> None:
    """In the host's Alembic revision: undoes `revision`. Undoing "0001" drops every job."""
    run_in_alembic(*scripts.downgrade_from(revision, schema))


def run_in_alembic(*statements: str) -> None:
    """Runs or prints statements as they are. `op.execute` would take : and % for parameters."""
    from alembic import op  # not at the top: importing Alembic imports our plugin

    try:
        context = op.get_context()
    except NameError:
        raise SetupError(
            "This call belongs in an Alembic revision. Elsewhere, use dbqueue.migrate.apply(url)."
        ) from None
    for statement in statements:
        if context.as_sql:
            context.impl.static_output(f"{statement};")
        else:
            op.get_bind().exec_driver_sql(statement, execution_options={"no_parameters": True})
