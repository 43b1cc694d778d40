import uuid
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from sqlalchemy import inspect

from dbqueue import migrate
from dbqueue.errors import SetupError
from dbqueue.migrate import scripts
from dbqueue.store import tables
from tests.support import eventually

ENQUEUE = "INSERT INTO {}.jobs (name, args) VALUES ('a', '{{}}') RETURNING state"


def enqueue(url, schema="dbqueue"):
    with psycopg.connect(url) as connection:
        return connection.execute(ENQUEUE.format(schema)).fetchone()[0]


@pytest.mark.parametrize("schema", ["dbqueue", "public", "jobs_2"])
def test_a_schema_is_created_once(empty_url, schema):
    with pytest.raises(SetupError, match="Run `dbqueue migrate"):
        migrate.check(empty_url, schema)
    assert [migrate.apply(empty_url, schema), migrate.apply(empty_url, schema)] == [True, False]
    migrate.check(empty_url, schema)
    assert enqueue(empty_url, schema) == "ready"


@pytest.mark.parametrize("table", tables.metadata.sorted_tables, ids=str)
def test_the_exported_tables_match_the_migrated_ones(engine, table):
    def shape(name, type, nullable, **_):
        return name, type.compile(engine.dialect).partition(" COLLATE")[0], nullable

    found = inspect(engine)
    migrated = {shape(**column) for column in found.get_columns(table.name, table.schema)}
    assert {shape(column.name, column.type, column.nullable) for column in table.c} == migrated
    key = found.get_pk_constraint(table.name, table.schema)["constrained_columns"]
    assert table.primary_key.columns.keys() == key


def test_of_several_at_once_one_does_the_work(empty_url):
    strict = make_conninfo(empty_url, options="-c default_transaction_isolation=serializable")
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(migrate.apply, [strict] * 6)) == 1


def test_the_printed_script_migrates_and_may_run_twice(empty_url):
    with psycopg.connect(empty_url, autocommit=True) as connection:
        connection.execute(migrate.sql())
        connection.execute(migrate.sql())
    migrate.check(empty_url)
    assert enqueue(empty_url) == "ready"


def test_a_newer_revision_is_accepted_and_an_older_one_is_not(url, sql):
    sql("UPDATE dbqueue.alembic_version SET version_num = '9999'")
    migrate.check(url)
    assert not migrate.apply(url)
    sql("UPDATE dbqueue.alembic_version SET version_num = '0000'")
    with pytest.raises(SetupError, match=r"at revision 0000.*dbqueue migrate"):
        migrate.check(url)


def test_owning_a_schema_is_all_the_rights_it_takes(empty_url):
    role = f"deployer_{uuid.uuid4().hex}"
    with psycopg.connect(empty_url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'test'")
        try:
            admin.execute(f"CREATE SCHEMA dbqueue AUTHORIZATION {role}")
            as_role = make_conninfo(empty_url, user=role, password="test")
            assert migrate.apply(as_role)
            assert enqueue(as_role) == "ready"
        finally:
            admin.execute(f"DROP OWNED BY {role} CASCADE; DROP ROLE {role}")


def test_a_step_that_waits_for_an_open_transaction_lets_enqueues_pass(url, sql):
    waiting = "SELECT FROM pg_locks WHERE relation = 'dbqueue.jobs'::regclass AND NOT granted"
    with ThreadPoolExecutor() as pool, psycopg.connect(url) as slow_request:
        slow_request.execute(ENQUEUE.format("dbqueue"))
        step = pool.submit(sql, scripts.step_down("0001", "dbqueue"))
        eventually(lambda: sql(waiting))
        assert enqueue(make_conninfo(url, options="-c statement_timeout=20s")) == "ready"
        assert not step.done()
    step.result()
    assert sql("SELECT to_regclass('dbqueue.jobs')") == [(None,)]


def test_migrating_works_through_a_transaction_pooler(pooled_url):
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(migrate.apply, [pooled_url] * 4)) == 1
    migrate.check(pooled_url)
