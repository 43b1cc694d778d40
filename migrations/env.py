"""Alembic's way into dbqueue's own history."""

import psycopg
from alembic import context
from alembic.util import CommandError
from sqlalchemy import NullPool, create_engine
from sqlalchemy.schema import CreateSchema

from dbqueue.errors import SetupError
from dbqueue.migrate import scripts
from dbqueue.settings import Settings, load_settings
from dbqueue.store.database import DEFAULT_SCHEMA
from dbqueue.store.version import version_table
from dbqueue.urls import conninfo


def migrate(settings: Settings) -> None:
    schema = context.config.attributes["schema"] = settings.schema or DEFAULT_SCHEMA
    table = version_table(schema)
    if context.is_offline_mode():
        context.configure(
            dialect_name="postgresql", version_table=table, version_table_schema=schema
        )
        with context.begin_transaction():
            context.execute(CreateSchema(schema, if_not_exists=True))
            context.run_migrations()
        return

    target = conninfo(settings.resolve_database())
    engine = create_engine(
        "postgresql+psycopg://",
        creator=lambda: psycopg.connect(target, prepare_threshold=None),
        poolclass=NullPool,
        isolation_level="READ COMMITTED",
    )
    with engine.begin() as connection:
        connection.exec_driver_sql(scripts.prepare(schema))
        context.configure(connection, version_table=table, version_table_schema=schema)
        context.run_migrations()


try:
    migrate(load_settings(context.get_x_argument(as_dictionary=True)))
except SetupError as error:
    raise CommandError(str(error)) from None
