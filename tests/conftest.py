"""Fixtures for the whole suite. Each test that asks for a database gets one of its own."""

import getpass
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest
from hypothesis import settings
from sqlalchemy import create_engine, make_url
from sqlalchemy.orm import Session

import dbqueue
from dbqueue import migrate
from dbqueue.store.scratch import scratch_database
from dbqueue.testing.postgres import embedded_postgres
from dbqueue.urls import parameters
from tests import shop
from tests.support import Project, eventually

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts `pytest &` with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def server_url():
    if named := os.environ.get("DBQUEUE_TEST_DATABASE_URL"):
        yield named
    else:
        with embedded_postgres({"fsync": "off", "max_connections": "300"}) as url:
            yield url


@pytest.fixture(scope="session")
def template_url(server_url):
    with scratch_database(server_url) as url:
        migrate.apply(url)
        yield url


@pytest.fixture
def empty_url(server_url):
    with scratch_database(server_url) as url:
        yield url


@pytest.fixture
def url(server_url, template_url):
    """A migrated database."""
    with scratch_database(server_url, template_url) as url:
        yield url


@pytest.fixture
def pooled_url(empty_url):
    """`empty_url`, through PgBouncer in transaction mode."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        pytest.skip("pgbouncer is not installed")
    server = parameters(empty_url)
    kept = ("host", "port", "dbname", "user", "password")
    behind = " ".join(f"{key}={server[key]}" for key in kept if key in server)
    user = "nobody" if getpass.getuser() == "root" else None
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        config = Path(folder, "pgbouncer.ini")
        config.write_text(
            f"[databases]\npooled = {behind}\n[pgbouncer]\nunix_socket_dir = {folder}\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n"
        )
        if user:
            shutil.chown(folder, user)
        with subprocess.Popen([program, "-q", config], user=user) as pooler:
            try:
                eventually(Path(folder, ".s.PGSQL.6432").exists)
                yield f"postgresql://any@/pooled?host={folder}&port=6432"
            finally:
                pooler.kill()


@pytest.fixture
def engine(url):
    engine = create_engine(make_url(url).set(drivername="postgresql+psycopg"))
    yield engine
    engine.dispose()


@pytest.fixture
def sql(url):
    """sql(statement, parameters=None) commits at once, and returns the rows as tuples."""

    def run(statement, parameters=None):
        # A connection for each call, so that tests may end every backend or share it in threads.
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description is not None else []

    return run


@pytest.fixture
def app(url):
    return dbqueue.App(url)


@pytest.fixture
def session(engine):
    """A Session on a database that has the tables of tests/shop.py."""
    shop.Base.metadata.create_all(engine)
    with Session(engine, expire_on_commit=False) as session:
        yield session


@pytest.fixture
def work():
    """work(app, **settings) runs a real worker in this process, until nothing is due."""

    def run(app, **settings):
        with dbqueue.Worker(app, **{"burst": True, "shutdown_timeout": 1, **settings}) as worker:
            assert worker.wait(60), "The worker still has jobs after 60 s"

    return run


@pytest.fixture
def project(tmp_path, url):
    project = Project(tmp_path, url)
    yield project
    project.close()


@pytest.fixture(autouse=True)
def no_settings_from_the_environment(monkeypatch):
    for name in list(os.environ):
        ours = name.startswith("DBQUEUE_") and not name.startswith("DBQUEUE_TEST_")
        if ours or name == "DATABASE_URL":
            monkeypatch.delenv(name)


def pytest_sessionfinish(session):
    """In CI a skipped test fails the run: it would hide a missing program."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") == "true" and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nWith CI=true no test may be skipped.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
