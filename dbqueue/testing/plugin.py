"""pytest fixtures for an application's tests. Nothing starts until a test asks for one."""

import os
from collections.abc import Iterator
from contextlib import ExitStack

import pytest
from sqlalchemy import Engine, create_engine, make_url
from sqlalchemy.orm import Session


@pytest.fixture(scope="session")
def dbqueue_schema() -> str:
    """The schema that `dbqueue_url` is migrated in. Override it for an App(schema=...)."""
    return "dbqueue"


@pytest.fixture(scope="session")
def dbqueue_url(dbqueue_schema: str) -> Iterator[str]:
    """A new, migrated database: on DBQUEUE_TEST_DATABASE_URL's server, or on an embedded one."""
    # pytest loads this file in every project that has dbqueue installed.
    from dbqueue import migrate
    from dbqueue.store.scratch import scratch_database
    from dbqueue.testing.postgres import embedded_postgres

    with ExitStack() as stack:
        server = os.environ.get("DBQUEUE_TEST_DATABASE_URL") or stack.enter_context(
            embedded_postgres({"fsync": "off"})
        )
        url = stack.enter_context(scratch_database(server))
        migrate.apply(url, schema=dbqueue_schema)
        yield url


@pytest.fixture(scope="session")
def dbqueue_engine(dbqueue_url: str) -> Iterator[Engine]:
    """An Engine on `dbqueue_url`."""
    engine = create_engine(make_url(dbqueue_url).set(drivername="postgresql+psycopg"))
    yield engine
    engine.dispose()


@pytest.fixture
def dbqueue_session(dbqueue_engine: Engine) -> Iterator[Session]:
    """A Session whose work, commits included, is rolled back after the test."""
    with dbqueue_engine.connect() as connection:
        transaction = connection.begin()
        with Session(connection, join_transaction_mode="create_savepoint") as session:
            yield session
        transaction.rollback()
