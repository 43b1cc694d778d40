"""Real workers of the app in jobs.py, on one database, and ways to see what they have done."""

import json
import time
from contextlib import AbstractContextManager, contextmanager
from types import SimpleNamespace

import psutil
import psycopg
import pytest

from dbqueue import migrate
from tests.faults.servers import PGBOUNCER, POSTGRES, Postgres, run_sql
from tests.support import ROOT, Project, eventually

needs_postgres = pytest.mark.skipif(not POSTGRES, reason="Postgres's programs are not installed")
needs_pgbouncer = pytest.mark.skipif(
    not (POSTGRES and PGBOUNCER), reason="Postgres's programs or pgbouncer are not installed"
)


class Rig(AbstractContextManager):
    def __init__(self, folder, url):
        self.url = url
        self.project = Project(folder, url)
        self.project.env |= {"DBQUEUE_APP": "tests.faults.jobs", "PYTHONPATH": str(ROOT)}
        self._events = self.project.write("events", "")
        self.sql("CREATE TABLE writes (id bigint, pid integer)")

    def __exit__(self, *_):
        self.project.close()

    def sql(self, statement, parameters=None):
        return run_sql(self.url, statement, parameters)

    @contextmanager
    def holding(self, statement):
        """Keeps the locks that `statement` takes."""
        with psycopg.connect(self.url) as connection:
            connection.execute(statement)
            yield

    def work(self, *args, url=None, env=None):
        """Start a worker, and wait until it takes jobs."""
        env = {"DATABASE_URL": url or self.url, **(env or {})}
        worker = self.project.start("work", *args, env=env)
        worker.wait_for(" works on ", 60)
        return worker

    def burst(self, *args):
        done = self.project.run("work", "--burst", *args, timeout=150)
        assert done.returncode == 0, done.stderr
        return done

    def enqueue(self, name, into="default", **args):
        sql = "INSERT INTO dbqueue.jobs (name, queue, args) VALUES (%s, %s, %s) RETURNING id"
        return self.sql(sql, [name, into, json.dumps(args)])[0][0]

    def running(self, name, **args):
        """Enqueue a job, and wait for its start. Returns that event."""
        return self.await_event("start", self.enqueue(name, **args))

    def open(self, gate):
        self.project.write(gate, "")

    def job(self, id):
        columns = "state, attempts, coalesce(errors, '[]')"
        [(state, attempts, errors)] = self.sql(
            f"SELECT {columns} FROM dbqueue.jobs WHERE id = %s "
            f"UNION ALL SELECT {columns} FROM dbqueue.finished_jobs WHERE id = %s",
            [id, id],
        )
        kinds = [error["type"] for error in errors]
        return SimpleNamespace(state=state, attempts=attempts, errors=errors, kinds=kinds)

    def await_state(self, id, state, timeout=60):
        eventually(lambda: self.job(id).state == state, timeout)
        return self.job(id)

    def await_empty(self, timeout=60):
        eventually(lambda: not self.sql("SELECT FROM dbqueue.jobs LIMIT 1"), timeout)

    def events(self, event, id=None):
        lines = self._events.read_text().split("\n")[:-1]
        entries = (SimpleNamespace(**json.loads(line)) for line in lines)
        return [each for each in entries if each.event == event and id in (None, each.id)]

    def await_event(self, event, id=None, number=1, timeout=60):
        eventually(lambda: len(self.events(event, id)) >= number, timeout)
        return self.events(event, id)[number - 1]

    def await_sleeping_query(self):
        here = "datname = current_database() AND wait_event = 'PgSleep'"
        eventually(lambda: self.sql(f"SELECT FROM pg_stat_activity WHERE {here}"))

    def writes(self):
        return self.sql("SELECT id, pid FROM writes ORDER BY id")

    def workers(self):
        return {pid for (pid,) in self.sql("SELECT pid FROM dbqueue.workers")}

    def await_heartbeat(self):
        """Until every worker's row has had one from its supervisor."""
        waiting = """
            SELECT FROM dbqueue.workers WHERE backend_pid NOT IN (
                SELECT pid FROM pg_stat_activity WHERE application_name = 'dbqueue supervisor')
        """
        eventually(lambda: not self.sql(waiting))


@contextmanager
def rig_on_its_own_server(folder):
    with Postgres() as server:
        migrate.apply(server.create().url)
        with Rig(folder, server.url) as rig:
            rig.server = server
            yield rig


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def report(what, since, event):
    """Shown by `pytest -rP`: a figure, not a check."""
    print(f"measured: {what} took {event.at - since:.2f} s")


def throughout(seconds, predicate):
    """For a promise that something does not happen, however long a worker's patience is."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert predicate()
        time.sleep(0.5)
