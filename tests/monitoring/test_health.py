import os
import re
import signal
import socket
from pathlib import Path

import httpx
import psycopg
from prometheus_client.parser import text_string_to_metric_families
from psycopg.conninfo import conninfo_to_dict

from tests.support import eventually

JOBS = """
    import ctypes, os, time
    from pathlib import Path

    @app.job(retry=dbqueue.Retry(attempts=1))
    def divide(n: int):
        return 1 / n

    @app.job
    def hold_the_gil():
        gate = os.open("gate", os.O_RDWR)
        # Calls through PyDLL keep the GIL.
        ctypes.PyDLL(None).mkdir(b"holding", 0o700)
        ctypes.PyDLL(None).read(gate, ctypes.create_string_buffer(1), 1)

    @app.job
    def linger():
        while not Path("done").exists():
            time.sleep(0.02)
"""
LOCAL = ("--health-host", "127.0.0.1")


class Probed:
    def __init__(self, project, *flags):
        project.jobs(JOBS)
        self.process = project.start("work", *LOCAL, "--health-port", 0, *flags)
        self.process.wait_for("Probes and metrics")
        self.port = int(re.search(r"http://127.0.0.1:(\d+)", self.process.output)[1])

    def get(self, path):
        return httpx.get(f"http://127.0.0.1:{self.port}{path}", trust_env=False, verify=False)

    def becomes(self, path, status):
        eventually(lambda: self.get(path).status_code == status)

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def sum(self, name, **labels):
        found = (each for each in self.samples() if each.name == f"dbqueue_{name}")
        return sum(each.value for each in found if labels.items() <= each.labels.items())


def test_metrics_are_summed_over_processes_and_outlive_them(project, sql):
    worker = Probed(project, "--processes", 2, "--threads", 3)
    eventually(lambda: worker.sum("slots", kind="thread") == 6)
    sql("""INSERT INTO dbqueue.jobs (name, args, run_at)
           SELECT 'jobs.divide', json_build_object('n', n), now() - interval '40 seconds'
           FROM generate_series(0, 300) AS n""")
    eventually(lambda: worker.sum("attempts_total") == 301)
    for (pid,) in sql("SELECT pid FROM dbqueue.workers"):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: worker.sum("process_starts_total") == 4)
    labels = {"job_name": "jobs.divide", "queue": "default"}
    assert worker.sum("attempts_total", outcome="succeeded", **labels) == 300
    assert worker.sum("attempts_total", outcome="failed", **labels) == 1
    assert worker.sum("duration_seconds_count") == 301
    assert worker.sum("wait_seconds_bucket", le="30.0") == 0
    assert worker.sum("wait_seconds_bucket", le="300.0") == 301
    assert worker.sum("processes") == 2
    assert all(sample.name.startswith("dbqueue_") for sample in worker.samples())


def test_rows_cannot_grow_the_labels_without_bound(project, sql):
    sql("""INSERT INTO dbqueue.jobs (name, queue)
           SELECT 'made.up' || n, E'"\\n' || n FROM generate_series(1, 150) AS n""")
    worker = Probed(project)
    eventually(lambda: worker.sum("attempts_total", outcome="unknown") >= 150)
    labels = [each.labels for each in worker.samples() if each.name == "dbqueue_attempts_total"]
    assert {each["job_name"] for each in labels} == {"(unknown)"}
    assert len({each["queue"] for each in labels}) == 101


def test_an_outage_ends_readiness_but_not_life(project, sql, url, server_url):
    worker = Probed(project)
    worker.becomes("/ready", 200)
    name = conninfo_to_dict(url)["dbname"]
    with psycopg.connect(server_url, autocommit=True) as server:
        server.execute(f'ALTER DATABASE "{name}" ALLOW_CONNECTIONS false')
        ending = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
        server.execute(ending, [name])
        worker.becomes("/ready", 503)
        assert (worker.get("/live").status_code, worker.sum("ready")) == (200, 0)
        server.execute(f'ALTER DATABASE "{name}" ALLOW_CONNECTIONS true')
    worker.becomes("/ready", 200)


def test_a_worker_that_has_never_reached_its_database_is_live(project, tmp_path):
    worker = Probed(project, "--database-url", f"postgresql:///db?host={tmp_path}")
    worker.process.wait_for("Waiting for the database")
    statuses = [worker.get(path).status_code for path in ("/live", "/ready/?x=1", "/")]
    assert statuses == [200, 503, 404]


def test_neither_a_job_that_holds_the_gil_nor_a_silent_client_stops_the_probes(project, sql):
    os.mkfifo(project.folder / "gate")
    sql("INSERT INTO dbqueue.jobs (name) VALUES ('jobs.hold_the_gil')")
    worker = Probed(project)
    eventually((project.folder / "holding").exists)
    with socket.create_connection(("127.0.0.1", worker.port)):
        assert [worker.get(path).status_code for path in ("/live", "/metrics")] == [200, 200]
    assert sql("SELECT state FROM dbqueue.jobs") == [("running",)]
    (project.folder / "gate").write_text(".")
    eventually(lambda: worker.sum("attempts_total", outcome="succeeded") == 1)


def test_a_stopping_worker_is_live_and_not_ready(project, sql):
    sql("INSERT INTO dbqueue.jobs (name) VALUES ('jobs.linger')")
    worker = Probed(project)
    eventually(lambda: worker.sum("running", kind="thread") == 1)
    worker.process.terminate()
    worker.becomes("/ready", 503)
    assert worker.get("/live").status_code == 200
    Path(project.folder, "done").touch()
    assert worker.process.wait(30) == 0


def test_a_port_in_use_is_one_line(project):
    project.jobs(JOBS)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = project.run("work", *LOCAL, "--health-port", taken.getsockname()[1])
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and "in use" in line and "--health-port" in line


def test_monitoring_loads_nothing_while_off_and_no_sqlalchemy_in_the_supervisor(project):
    project.jobs(JOBS)
    timing = {"PYTHONPROFILEIMPORTTIME": "1"}  # every process lists what it imports
    off = project.run("work", "--burst", env=timing).stderr
    assert not re.search(r"prometheus|opentelemetry|worker\.meter", off)
    on = project.run("work", "--burst", *LOCAL, "--health-port", 0, env=timing).stderr
    assert len(re.findall(r"\| +sqlalchemy\.engine\.base$", on, re.MULTILINE)) == 1
    assert len(re.findall(r"\| +prometheus_client\.registry$", on, re.MULTILINE)) == 1
