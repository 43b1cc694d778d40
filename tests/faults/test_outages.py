import shutil
import subprocess
import time

import pytest

from tests.faults.proxy import Proxy
from tests.faults.rig import needs_pgbouncer, needs_postgres
from tests.faults.servers import PgBouncer, Postgres, any_of
from tests.support import eventually


def assert_full_capacity(rig, threads):
    """Every thread can hold a transaction at once, and none of them fails."""
    ids = [rig.enqueue("write_early", gate="all") for _ in range(threads)]
    for id in ids:
        rig.await_event("wrote", id)
    rig.open("all")
    assert [rig.await_state(id, "succeeded").attempts for id in ids] == [1] * threads
    assert len(rig.events("worker started")) == 1


@needs_postgres
def test_a_worker_waits_for_a_server_that_is_not_up_yet(own):
    id = own.enqueue("write_late")
    own.server.stop()
    patient, stopped = own.project.start("work"), own.project.start("work")
    for worker in (patient, stopped):
        worker.wait_for("Waiting for the database")
    assert stopped.stop() == 0
    own.server.start()
    own.await_state(id, "succeeded")


@needs_postgres
def test_a_worker_waits_out_a_server_that_comes_back_read_only(own):
    worker = own.work("--threads", 3)
    own.await_state(own.enqueue("write_late"), "succeeded")
    start = own.running("plain", gate="go")
    own.sql("ALTER SYSTEM SET default_transaction_read_only = on")
    own.server.stop()
    worker.wait_for("waits for the database")
    own.server.start()
    own.open("go")
    own.await_event("end", start.id)
    assert own.job(start.id).state == "running"
    own.server.set("default_transaction_read_only", "off")
    assert own.await_state(start.id, "succeeded").errors == []
    assert len(own.events("start", start.id)) == 1
    assert_full_capacity(own, 3)
    assert "Traceback" not in worker.output


@needs_postgres
@pytest.mark.parametrize("old_primary", ["stops", "turns read-only"])
def test_a_worker_follows_a_failover(own, old_primary):
    with Postgres() as replica:
        replica.follow(own.server)
        own.work("--threads", 3, url=any_of(own.server, replica))
        own.await_state(own.enqueue("write_late"), "succeeded")
        start = own.running("plain", gate="go")
        if old_primary == "stops":
            own.server.stop()
        else:
            own.server.set("default_transaction_read_only", "on")
        replica.promote()
        own.url = replica.url
        late = own.enqueue("write_late")
        own.await_state(late, "succeeded")
        own.open("go")
        assert own.await_state(start.id, "succeeded").errors == []
        assert len(own.events("start", start.id)) == 1
        assert_full_capacity(own, 3)


@needs_postgres
def test_a_job_whose_outcome_is_lost_in_a_failover_runs_again(own):
    with Postgres() as replica:
        replica.follow(own.server)
        own.work(url=any_of(own.server, replica))
        forgotten = own.running("write_late", gate="go").id
        neighbour = own.running("write_late", gate="later").id
        own.server.set("synchronous_standby_names", "")
        replica.promote()  # it hears of nothing from here on, as an asynchronous one that lags
        own.open("go")
        own.await_state(forgotten, "succeeded")
        own.server.stop()
        own.url = replica.url
        assert own.await_state(forgotten, "succeeded", 30).attempts == 1
        own.open("later")
        own.await_state(neighbour, "succeeded")
        assert [id for id, _ in own.writes()] == [forgotten, neighbour]
        assert len(own.events("start", neighbour)) == 1


def test_claims_heartbeats_and_completions_go_on_while_every_connection_is_held(rig):
    rig.project.write(
        "small.py",
        """
        import os, sqlalchemy
        from tests.faults.jobs import app
        url = sqlalchemy.make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg")
        app.database = sqlalchemy.create_engine(url, pool_size=2, max_overflow=0)
        """,
    )
    rig.work("--app", "small")
    for _ in range(2):
        rig.await_event("wrote", rig.enqueue("write_early", gate="go"))
    [(held_at,)] = rig.sql("SELECT now()")
    rig.await_state(rig.enqueue("plain"), "succeeded")
    eventually(lambda: rig.sql("SELECT FROM dbqueue.workers WHERE heartbeat_at > %s", [held_at]))
    rig.open("go")
    rig.await_empty()


def test_a_loop_that_raises_is_logged_and_starts_again(rig):
    worker = rig.work()
    start = rig.running("plain", gate="go")
    for name in ("claim_jobs", "finish_if_owned", "rescue_from_silent_workers"):
        rig.sql(f"ALTER FUNCTION dbqueue.{name} RENAME TO {name}_")
    rig.open("go")
    for chore in ("Feed", "Completer", "Heartbeat"):
        worker.wait_for(f"{chore} raised, and starts again")
    for name in ("claim_jobs", "finish_if_owned", "rescue_from_silent_workers"):
        rig.sql(f"ALTER FUNCTION dbqueue.{name}_ RENAME TO {name}")
    rig.await_state(rig.enqueue("plain"), "succeeded")
    assert rig.await_state(start.id, "succeeded").errors == []


def test_a_claim_whose_answer_is_lost_is_taken_back(rig):
    with Proxy(rig.url) as proxy:
        rig.sql("""
            CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS
                'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
            CREATE TRIGGER linger BEFORE UPDATE ON dbqueue.jobs
                FOR EACH ROW EXECUTE FUNCTION linger()
        """)
        rig.work(url=proxy.url)
        with rig.holding("SELECT pg_advisory_xact_lock(1)"):
            id = rig.enqueue("plain")
            waiting = "datname = current_database() AND wait_event = 'advisory'"
            eventually(lambda: rig.sql(f"SELECT FROM pg_stat_activity WHERE {waiting}"))
            proxy.drop()
        proxy.heal()
        job = rig.await_state(id, "succeeded")
        assert (job.attempts, job.errors) == (1, [])


EVERYTHING = """
    import dbqueue
    from tests.faults.jobs import app, awrite, job, only_one, twice_a_while, write, write_late

    @app.job(unique=True)
    def steps() -> int:
        job().step("first", write)
        for _ in job().iterate("rest", range(20), chunk=2):
            write()
        return 7

    @app.job
    def everything():
        session = job().session
        calls = [f.call() for f in (write_late, awrite, only_one) for _ in range(20)]
        batch = app.batch(session, calls, on_success=twice_a_while.call())
        steps.set(after=[batch], wait=0.1).enqueue(session)

    app.schedule("tick", "every 1 second", twice_a_while.set(queue="unserved").call())
"""


@needs_pgbouncer
def test_everything_works_behind_pgbouncer_with_two_server_connections(own):
    own.project.write("everything.py", EVERYTHING)
    with PgBouncer(own.server.folder, size=2) as pooler:
        args = ("--app", "everything", "--queues", "default")
        pooler.start()
        workers = [own.work(*args, url=pooler.url) for _ in range(2)]
        own.enqueue("everything.everything")
        results = "SELECT result FROM dbqueue.finished_jobs WHERE name = 'everything.steps'"
        assert eventually(lambda: own.sql(results), 60) == [(7,)]
        eventually(lambda: own.sql("SELECT FROM dbqueue.jobs WHERE queue = 'unserved'"))
        assert len(own.writes()) == 61
        assert own.sql("SELECT id FROM dbqueue.finished_jobs WHERE errors IS NOT NULL") == []
        for worker in workers:
            assert worker.stop() == 0
            assert "Behind a pooler" in worker.output
            assert "WARNING" not in worker.output and "ERROR" not in worker.output


@needs_pgbouncer
def test_a_direct_url_restores_instant_wake_ups(own):
    with PgBouncer(own.server.folder) as pooler:
        own.work("--direct-url", own.url, "--poll-interval", 3600, url=pooler.start().url)
        eventually(lambda: own.sql("SELECT FROM dbqueue.workers WHERE listening"))
        for _ in range(3):
            own.await_state(own.enqueue("plain"), "succeeded")


@pytest.mark.skipif(not shutil.which("faketime"), reason="faketime is not installed")
@pytest.mark.parametrize("hours", [1, -1])
def test_a_wrong_clock_runs_nothing_early_steals_nothing_and_skips_no_tick(rig, hours):
    rig.work("--queues", "other")
    others = rig.running("plain", into="other", gate="go").id
    rig.sql("INSERT INTO dbqueue.jobs (name, run_at) VALUES ('plain', now() + '30 minutes')")
    rig.project.write(
        "skewed.py",
        """
        import time
        from tests.faults.jobs import app, plain
        print("the clock says", time.time(), flush=True)
        app.schedule("tick", "every 1 second", plain.set(queue="ticks").call(), catch_up="all")
        """,
    )
    skewed = rig.work("--app", "skewed", env=faked_clock(hours))
    clock = float(skewed.output.partition("the clock says")[2].split()[0])
    assert round((clock - time.time()) / 3600) == hours
    ticks = "SELECT run_at FROM dbqueue.finished_jobs WHERE queue = 'ticks' ORDER BY run_at"
    eventually(lambda: len(rig.sql(ticks)) >= 3)
    [(now,)] = rig.sql("SELECT now()")
    assert all(abs((now - at).total_seconds()) < 600 for (at,) in rig.sql(ticks))
    assert len(rig.sql("SELECT FROM dbqueue.jobs WHERE state = 'scheduled'")) == 1
    rig.open("go")
    assert rig.await_state(others, "succeeded").errors == []


def faked_clock(hours):
    library = subprocess.check_output(["faketime", "now", "printenv", "LD_PRELOAD"], text=True)
    return {"LD_PRELOAD": library.strip(), "FAKETIME": f"{hours:+}h", "DONT_FAKE_MONOTONIC": "1"}
