import uuid

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from dbqueue.testing.postgres import embedded_postgres
from dbqueue.urls import with_database


def one_line(done, status=1):
    assert (done.returncode, done.stderr.count("\n")) == (status, 1), done.stderr
    return done.stderr


def test_version_and_help_import_no_command(project):
    assert project.run("--version").stdout.startswith("dbqueue 0.")
    done = project.run("--help", env={"PYTHONVERBOSE": "1"})
    assert "Run jobs." in done.stdout
    assert "'dbqueue.cli.main'" in done.stderr
    for heavy in ("dbqueue.worker", "dbqueue.web", "alembic", "rich"):
        assert f"import '{heavy}'" not in done.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["wrok"], "Did you mean 'work'?"),
        (["work", "--thread", "3"], "--threads"),
        (["work", "--threads", "0"], "--threads: threads cannot be '0'"),
        (["work", "--queues", ""], "queues cannot be ''"),
        (["work", "high"], "(high). See"),
        (["--app", "jobs", "work"], "--app go after the command"),
        (["migrate", "--check", "--sql"], "not both"),
    ],
)
def test_a_wrong_call_exits_with_2(project, args, message):
    assert message in one_line(project.run(*args), 2)


def test_a_missing_database_gets_one_line(project, tmp_path):
    assert "Set DATABASE_URL" in one_line(project.run("migrate", env={"DATABASE_URL": None}))
    absent = with_database(project.url, uuid.uuid4().hex)
    assert "Create it" in one_line(project.run("migrate", "--database-url", absent))
    down = f"postgresql://ann:secret@/shop?host={tmp_path}"
    line = one_line(project.run("migrate", "--database-url", down))
    assert "Postgres is running" in line
    assert "secret" not in line


def test_a_wrong_password_gets_one_line(project):
    with embedded_postgres() as url, psycopg.connect(url, autocommit=True) as admin:
        admin.execute("COPY (SELECT 'local all all scram-sha-256') TO PROGRAM 'cat > pg_hba.conf'")
        admin.execute("SELECT pg_reload_conf()")
        done = project.run("migrate", "--database-url", make_conninfo(url, password="secret"))
    assert "Check the user and the password" in one_line(done)
    assert "secret" not in done.stderr


def test_migrate_checks_prints_and_applies(project, empty_url):
    project.env["DATABASE_URL"] = empty_url
    assert "CREATE TABLE" in project.run("migrate", "--sql", env={"DATABASE_URL": None}).stdout
    assert "Run `dbqueue migrate`" in one_line(project.run("migrate", "--check"))
    assert "is now at revision" in project.run("migrate").stdout
    assert project.run("migrate", "--check").returncode == 0


def test_migrate_takes_the_database_and_the_schema_from_the_app(project, sql):
    project.jobs(f"import dbqueue\nqueue = dbqueue.App({project.url!r}, schema='mine')")
    assert project.run("migrate", env={"DATABASE_URL": None}).returncode == 0
    assert sql("SELECT count(*) FROM mine.jobs") == [(0,)]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("shop.jobs", "no module 'shop'"),
        ("jobs.py:ap", "Use jobs:app"),
        ("json", "Add `app = dbqueue.App()`"),
        (".jobs", "does not name a module"),
    ],
)
def test_a_wrongly_named_app_gets_one_line(project, spec, message):
    project.jobs("")
    assert message in one_line(project.run("migrate", "--app", spec))


@pytest.mark.parametrize("source", ["import absent", "1 / 0", "dbqueue.Retry(attempts=-1)"])
def test_an_error_in_the_users_module_keeps_its_traceback(project, source):
    project.jobs(source)
    done = project.run("migrate")
    assert done.returncode == 1
    assert 'jobs.py", line 4' in done.stderr


def test_work_names_what_it_lacks(project, empty_url):
    assert "Pass --app" in one_line(project.run("work"))
    project.jobs("")
    assert "dbqueue migrate" in one_line(project.run("work", "--database-url", empty_url))


def test_a_worker_does_not_wait_for_a_wrong_tls_option_to_pass(project):
    project.jobs("")
    done = project.run("work", "--database-url", make_conninfo(project.url, sslmode="required"))
    assert "Correct the TLS" in one_line(done)
