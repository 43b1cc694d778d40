"""dbqueue's own Alembic history, and dbqueue as a step in a host's."""

import os
import subprocess
import sys

import psycopg
import pytest
from alembic.script import ScriptDirectory

from dbqueue import migrate
from dbqueue.errors import SetupError, WrongValue
from dbqueue.migrate import scripts
from dbqueue.store.version import REVISIONS
from tests.support import ROOT, Project

OBJECTS = """
    SELECT type, identity FROM (
        SELECT tableoid, oid FROM pg_class UNION ALL SELECT tableoid, oid FROM pg_proc
        UNION ALL SELECT tableoid, oid FROM pg_type UNION ALL SELECT tableoid, oid FROM pg_namespace
    ) AS found (catalog, id), pg_identify_object(catalog, id, 0)
    WHERE id >= 16384 AND identity !~ 'pg_toast|alembic_version'
"""
HOST_ENV = """
import os
from alembic import context
from sqlalchemy import MetaData, create_engine, make_url

url = make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+{driver}")

def run(connection=None):
    context.configure(
        connection, url, target_metadata=MetaData(), include_schemas={include_schemas}
    )
    with context.begin_transaction():
        context.run_migrations()

if context.is_offline_mode():
    run()
elif url.get_dialect().is_async:
    import asyncio
    from sqlalchemy.ext.asyncio import create_async_engine

    async def main():
        async with create_async_engine(url).connect() as connection:
            await connection.run_sync(run)

    asyncio.run(main())
else:
    with create_engine(url).connect() as connection:
        run(connection)
"""
HOST_REVISION = """
import dbqueue.migrate

revision, down_revision = "host1", None

def upgrade():
    dbqueue.migrate.upgrade("0001", schema="{schema}")

def downgrade():
    dbqueue.migrate.downgrade("0001", schema="{schema}")
"""


def alembic(folder, url, *args, status=0):
    command = [sys.executable, "-m", "alembic", *args]
    env = os.environ | {"DATABASE_URL": url}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return set(cursor) if cursor.description else None


def write_host(folder, schema="dbqueue", driver="psycopg", include_schemas=False):
    host = Project(folder)
    host.write("alembic.ini", "[alembic]\nscript_location = history")
    host.write("history/env.py", HOST_ENV.format(driver=driver, include_schemas=include_schemas))
    host.write("history/versions/host1.py", HOST_REVISION.format(schema=schema))


def test_the_revisions_are_those_of_the_alembic_history():
    history = [each.revision for each in ScriptDirectory(scripts.FOLDER).walk_revisions()]
    assert tuple(reversed(history)) == REVISIONS


def test_alembic_in_a_checkout_goes_up_and_down(empty_url, url):
    alembic(ROOT, empty_url, "upgrade", "head")
    assert execute(empty_url, OBJECTS) == execute(url, OBJECTS)
    assert not migrate.apply(empty_url)
    alembic(ROOT, empty_url, "downgrade", "base")
    assert execute(empty_url, OBJECTS) == {("schema", "dbqueue")}
    assert migrate.apply(empty_url)


def test_alembic_in_a_checkout_works_offline(empty_url):
    execute(empty_url, alembic(ROOT, "", "upgrade", "head", "--sql"))
    assert not migrate.apply(empty_url)


@pytest.mark.parametrize(
    ("schema", "driver"), [("dbqueue", "psycopg"), ("public", "psycopg2"), ("work", "asyncpg")]
)
def test_a_hosts_downgrade_removes_all_of_ours_and_nothing_else(
    tmp_path, empty_url, schema, driver
):
    write_host(tmp_path, schema, driver)
    execute(empty_url, "CREATE TABLE orders (id serial)")
    before = execute(empty_url, OBJECTS)
    alembic(tmp_path, empty_url, "upgrade", "head")
    migrate.check(empty_url, schema)
    assert execute(empty_url, "TABLE public.alembic_version") == {("host1",)}
    alembic(tmp_path, empty_url, "downgrade", "base")
    assert execute(empty_url, OBJECTS) == before


def test_a_hosts_offline_script_holds_our_sql_unchanged(tmp_path, empty_url):
    write_host(tmp_path)
    script = alembic(tmp_path, empty_url, "upgrade", "head", "--sql")
    assert scripts.step_up("0001", "dbqueue") in script
    execute(empty_url, script)
    migrate.check(empty_url)


def test_a_hosts_revision_accepts_a_schema_that_is_already_there(tmp_path, url, sql):
    write_host(tmp_path)
    sql("INSERT INTO dbqueue.jobs (name, args) VALUES ('a', '{}')")
    alembic(tmp_path, url, "upgrade", "head")
    assert sql("SELECT count(*) FROM dbqueue.jobs") == [(1,)]


@pytest.mark.parametrize(
    ("schema", "include_schemas", "path"),
    [
        ("dbqueue", True, "public"),
        ("dbqueue", False, "public,dbqueue"),
        ("public", False, "public"),
    ],
)
def test_a_hosts_autogenerate_sees_only_its_own_tables(
    tmp_path, empty_url, schema, include_schemas, path
):
    write_host(tmp_path, schema, include_schemas=include_schemas)
    alembic(tmp_path, empty_url, "upgrade", "head")
    [(name,)] = execute(empty_url, "SELECT current_database()")
    execute(empty_url, f"ALTER DATABASE {name} SET search_path = {path}")
    execute(empty_url, "CREATE TABLE forgotten ()")
    found = alembic(tmp_path, empty_url, "check", status=255)
    assert found.count("remove_") == 1
    assert "forgotten" in found


def test_wrong_calls_name_the_fix():
    with pytest.raises(WrongValue, match="has '0001'"):
        migrate.upgrade("head")
    with pytest.raises(SetupError, match=r"migrate\.apply"):
        migrate.upgrade("0001")
