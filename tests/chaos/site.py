"""What the faults happen to: two Postgres servers, PgBouncer, and workers behind proxies."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil

from dbqueue import migrate
from tests.faults.proxy import Proxy
from tests.faults.servers import PgBouncer, Postgres, any_of
from tests.support import ROOT, eventually


class Site:
    def __init__(self, stack: ExitStack, folder):
        self.primary = stack.enter_context(Postgres()).create()
        migrate.apply(self.primary.url)
        self.replica = stack.enter_context(Postgres()).follow(self.primary)
        self.url = any_of(self.primary, self.replica)
        # PgBouncer knows one address, which moves at a failover.
        self.floating = stack.enter_context(Proxy(self.primary.url))
        self.pooler = stack.enter_context(PgBouncer("127.0.0.1", self.floating.port, size=8))
        self.pooler.start()
        self.direct = [Host(stack, folder, [self.primary, self.replica]) for _ in range(3)]
        self.pooled = Host(stack, folder, [self.pooler])
        self.hosts = [*self.direct, self.pooled]

    def sql(self, statement, parameters=None):
        return self.primary.sql(statement, parameters)


class Host:
    """One `dbqueue work` with default settings, and its own way to each server."""

    def __init__(self, stack, folder, servers):
        self._folder = folder
        self.proxies = [stack.enter_context(Proxy(server.url)) for server in servers]
        addresses = ",".join(f"127.0.0.1:{proxy.port}" for proxy in self.proxies)
        self._url = f"postgresql://postgres@{addresses}/postgres"
        self.process = None
        stack.callback(self.kill)

    def start(self):
        command = ["-m", "dbqueue", "work", "--app", "tests.chaos.jobs", "--log-level", "warning"]
        with open(self._folder / "workers.log", "ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, *command, "--database-url", self._url],
                cwd=self._folder,
                env={**os.environ, "PYTHONPATH": str(ROOT)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def children(self):
        return [child.pid for child in psutil.Process(self.process.pid).children()]

    def await_working(self, site):
        """Returns the pids of its processes that have had a heartbeat on this very server."""
        sql = """
            SELECT pid FROM dbqueue.workers WHERE pid = ANY (%s) AND heartbeat_at > started_at
            AND server_started_at IN (pg_postmaster_start_time(), 'epoch')
        """

        def working():
            assert self.process.poll() is None, "A worker has exited by itself."
            return [pid for (pid,) in site.sql(sql, [self.children()])]

        return eventually(working, 120)

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        if self.process is not None:
            self.signal(signal.SIGKILL)
            self.process.wait()

    def network(self, change):
        for proxy in self.proxies:
            change(proxy)
