"""The Postgres server under test, its scratch databases, and what it spends."""

import itertools
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import psycopg
from sqlalchemy import make_url

from benchmarks.trial import Figures
from dbqueue.testing.postgres import embedded_postgres

URL_VARIABLE = "DBQUEUE_BENCH_DATABASE_URL"
SETTINGS = {
    "fsync": "on",
    "synchronous_commit": "on",
    "shared_buffers": "512MB",
    "max_connections": "300",
    "listen_addresses": "127.0.0.1",
}

Connection = psycopg.Connection[tuple[Any, ...]]


def connect(url: str) -> Connection:
    return psycopg.connect(url, autocommit=True)


def scalar(db: Connection, query: str, *parameters: object) -> Any:
    return db.execute(query, parameters or None).fetchall()[0][0]


def with_parts(url: str, **parts: Any) -> str:
    return make_url(url).set(**parts).render_as_string(hide_password=False)


class Server:
    def __init__(self, url: str, admin: Connection, embedded: bool) -> None:
        self.url = url
        self.admin = admin
        # Another server's process ids may belong to another machine.
        self._postmaster = psutil.Process(admin.info.backend_pid).parent() if embedded else None
        self._numbers = itertools.count()

    @contextmanager
    def scratch(self, template: str | None = None) -> Iterator[str]:
        """The URL of a new database: an empty one, or a copy of the one at the URL `template`."""
        name = f"dbqueue_bench_{os.getpid()}_{next(self._numbers)}"
        source = f"TEMPLATE {make_url(template).database} STRATEGY file_copy" if template else ""
        self.admin.execute(f"CREATE DATABASE {name} {source}")
        try:
            yield with_parts(self.url, database=name)
        finally:
            self.admin.execute(f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def spending(self, jobs: int) -> Iterator[Figures]:
        """Figures that hold, after the block, the server's WAL and CPU time for each job."""
        figures: Figures = {}
        before = self._counters()
        yield figures
        figures |= {name: (count - before[name]) / jobs for name, count in self._counters().items()}

    def _counters(self) -> Figures:
        written = scalar(self.admin, "SELECT pg_current_wal_insert_lsn() - '0/0'")
        counters = {"wal_bytes": float(written)}
        if self._postmaster:
            counters["database_us"] = cpu_seconds(self._postmaster) * 1e6
        return counters


def cpu_seconds(root: psutil.Process) -> float:
    """The CPU time of a process and its children, living or ended."""
    while True:
        try:
            return sum(sum(each.cpu_times()[:4]) for each in (root, *root.children(recursive=True)))
        except psutil.NoSuchProcess:  # its time has just moved to its parent
            if not root.is_running():
                raise


@contextmanager
def open_server(bin: Path | None) -> Iterator[Server]:
    if url := os.environ.get(URL_VARIABLE):
        url = with_parts(url, drivername="postgresql")
        with connect(url) as admin:
            yield Server(url, admin, embedded=False)
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
    with embedded_postgres({**SETTINGS, "port": str(port)}, bin), connect(url) as admin:
        yield Server(url, admin, embedded=True)
