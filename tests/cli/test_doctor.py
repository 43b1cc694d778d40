import json
import uuid
from contextlib import ExitStack

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from dbqueue import migrate
from dbqueue.cli import checks
from dbqueue.testing.postgres import embedded_postgres
from tests.support import eventually


@pytest.fixture
def doctor(cli):
    """What is not ok, by check. The exit status must agree."""

    def run(*words):
        answer = cli("doctor", "--json", *words)
        found = [each for each in json.loads(answer.out) if each["level"] != "ok"]
        assert answer.status == any(each["level"] == "critical" for each in found)
        assert all(each["fix"] for each in found)
        return {each["check"]: "{level}: {text} {fix}".format(**each) for each in found}

    return run


def test_a_real_worker_on_a_fresh_database_is_healthy(project, doctor, cli):
    project.jobs("@app.job\ndef ping(): pass")
    project.start("work")
    eventually(lambda: cli("status", "--json").json["workers"])
    assert doctor() == {}


def test_a_missing_or_old_schema_is_found(doctor, sql, empty_url):
    assert "dbqueue migrate" in doctor("--database-url", empty_url)["schema"]
    sql("UPDATE dbqueue.alembic_version SET version_num = '0000'")
    assert "revision 0000" in doctor()["schema"]


def test_a_server_that_is_down_is_a_finding_without_the_password(doctor, tmp_path):
    said = doctor("--database-url", f"postgresql://u:hunter2@/db?host={tmp_path}")["database"]
    assert "Postgres is running" in said and "hunter2" not in said


def test_a_read_only_server_is_found(doctor, url):
    read_only = make_conninfo(url, options="-c default_transaction_read_only=on")
    assert "primary" in doctor("--database-url", read_only)["database"]


def test_an_old_transaction_is_named_by_its_process_and_not_by_its_query(doctor, cli, url):
    with psycopg.connect(url) as old:
        old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 'private'")
        assert "transactions" not in doctor()
        said = cli("doctor", "--old-after", "0s").out
        assert f"pg_terminate_backend({old.info.backend_pid})" in said
        assert "private" not in said


def test_bloat_is_found_until_a_vacuum(doctor, add, sql):
    sql("ALTER TABLE dbqueue.jobs SET (autovacuum_enabled = off)")
    assert "RESET (autovacuum_enabled)" in doctor()["bloat"]
    add(60_000, state="failed")
    sql("DELETE FROM dbqueue.jobs")
    eventually(lambda: "60,000 dead rows" in doctor()["bloat"])
    sql("ALTER TABLE dbqueue.jobs RESET (autovacuum_enabled)")
    eventually(lambda: sql("VACUUM dbqueue.jobs") or "bloat" not in doctor())


def test_a_queue_that_no_worker_serves_is_found(doctor, add, add_worker):
    add_worker("default"), add(queue="bulk mail")
    assert "dbqueue work --queues 'bulk mail'" in doctor()["workers"]


def test_a_name_that_workers_do_not_know_is_found(doctor, add, add_worker, sql):
    add_worker(), add(name="shop.renamed", state="scheduled")
    sql("UPDATE dbqueue.jobs SET unknown_since = now()")
    assert "shop.renamed" in doctor()["workers"]


def test_a_deaf_worker_is_found(doctor, add_worker):
    add_worker(listening=False)
    assert "hear no notifications: web-1:7" in doctor()["listener"]


def test_a_direct_url_that_hears_nothing_is_found(doctor, empty_url, monkeypatch):
    monkeypatch.setenv("DBQUEUE_DIRECT_URL", empty_url)  # another database
    assert "never arrived" in doctor()["listener"]


def test_too_few_connections_are_found_before_they_run_out(doctor, add_worker):
    add_worker(threads=5000)
    assert "need 5005 connections" in doctor()["connections"]


def test_an_ordinary_role_can_run_it_and_learns_of_its_own_limit(doctor, sql, url, add_worker):
    role = f"reader_{uuid.uuid4().hex}"
    sql(f"CREATE ROLE {role} LOGIN PASSWORD 'x' CONNECTION LIMIT 8 IN ROLE pg_read_all_data")
    try:
        add_worker()
        found = doctor("--database-url", make_conninfo(url, user=role, password="x"))
        assert list(found) == ["connections"]
        assert "the role's CONNECTION LIMIT" in found["connections"]
    finally:
        sql(f"DROP ROLE {role}")


def test_no_worker_is_critical_once_a_job_is_due(doctor, add):
    assert doctor() == {"workers": "warning: No worker is running. Run `dbqueue work`."}
    add()
    assert doctor()["workers"].startswith("critical: No worker is running, and 1 job is due.")


@pytest.mark.parametrize(
    ("change", "found", "fix"),
    [
        (
            "INSERT INTO dbqueue.paused_queues (queue) VALUES ('default')",
            "paused",
            "resume default",
        ),
        ("UPDATE dbqueue.jobs SET run_at = now() - interval '1h'", "is behind", "Add workers"),
        ("UPDATE dbqueue.jobs SET state = 'failed'", "1 job has failed", "dbqueue jobs retry"),
        ("UPDATE dbqueue.workers SET heartbeat_at = now() - interval '1h'", "heartbeat", "logs"),
    ],
)
def test_trouble_with_the_work_is_found(doctor, add, add_worker, sql, change, found, fix):
    add_worker(), add()
    assert "workers" not in doctor()
    sql(change)
    said = doctor()["workers"]
    assert found in said and fix in said


def test_a_table_far_larger_than_its_rows_is_found(doctor, monkeypatch):
    monkeypatch.setattr(checks, "LARGE_TABLE", 1)
    assert "REINDEX TABLE CONCURRENTLY" in doctor()["bloat"]


def test_a_pooler_is_a_warning_until_a_direct_url_passes_it(
    doctor, pooled_url, empty_url, monkeypatch
):
    migrate.apply(empty_url)
    monkeypatch.setenv("DATABASE_URL", pooled_url)
    assert doctor()["listener"].startswith("warning: Connections go through a pooler")
    monkeypatch.setenv("DBQUEUE_DIRECT_URL", pooled_url)
    assert doctor()["listener"].startswith("critical: Connections go through a pooler")
    monkeypatch.setenv("DBQUEUE_DIRECT_URL", empty_url)
    assert "listener" not in doctor()


def test_a_direct_url_that_leads_nowhere_is_found(doctor, tmp_path, monkeypatch):
    monkeypatch.setenv("DBQUEUE_DIRECT_URL", f"postgresql:///db?host={tmp_path}")
    assert "The listener cannot connect" in doctor()["listener"]


def test_trouble_with_the_whole_server_is_found(doctor, monkeypatch):
    settings = {"autovacuum": "off", "max_prepared_transactions": "1", "max_connections": "13"}
    with embedded_postgres(settings) as url, ExitStack() as stack:
        migrate.apply(url)
        monkeypatch.setenv("DATABASE_URL", url)
        held = [stack.enter_context(psycopg.connect(url, autocommit=True)) for _ in range(9)]
        held[0].execute("BEGIN; PREPARE TRANSACTION 'it''s'")
        found = doctor("--old-after", "0s")
    assert "ROLLBACK PREPARED 'it''s'" in found["transactions"]
    assert "Autovacuum is off" in found["bloat"]
    assert "of the 10 connections allowed are in use" in found["connections"]
