"""dbqueue works through a backlog, on a good day or a bad one."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from benchmarks import method
from benchmarks.apps.plain import app, noop
from benchmarks.events import CHUNK
from benchmarks.lab import Backdrop, Lab
from benchmarks.proxy import delayed
from benchmarks.server import Connection, connect, scalar
from benchmarks.trial import Failed, Figures
from benchmarks.workers import dbqueue_worker

Load = Callable[[Connection, int], object]  # enqueues that many jobs


def enqueue_all(db: Connection, calls: Iterable[Any]) -> None:
    """CHUNK jobs a commit, as the peers do it."""
    calls = iter(calls)
    for first in calls:
        app.enqueue_all(db, itertools.chain([first], itertools.islice(calls, CHUNK - 1)))


def each(call: Callable[[int], Any]) -> Load:
    return lambda db, jobs: enqueue_all(db, map(call, range(jobs)))


def in_queues(count: int, prefix: str) -> Load:
    def load(db: Connection, jobs: int) -> None:
        queues = [noop.set(queue=f"{prefix}{number}") for number in range(count)]
        enqueue_all(db, (queues[i % count].call(i) for i in range(jobs)))

    return load


def in_a_batch(db: Connection, jobs: int) -> None:
    with db.transaction():
        app.batch(db, map(noop.call, range(jobs)), on_success=noop.call(-1))


def in_a_chain(db: Connection, jobs: int) -> None:
    with db.transaction():
        link = noop.enqueue(db, 0)
        for i in range(1, jobs):
            link = noop.set(after=[link]).enqueue(db, i)


def hold_snapshot(db: Connection) -> None:
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    db.execute("SELECT pg_current_xact_id()")


@dataclass(frozen=True)
class Drain:
    jobs: int = method.DRAIN_JOBS
    load: Load = field(default=each(noop.call))
    app: str = "plain"
    flags: Sequence[str] = ()
    processes: int = 1
    history: bool = True
    backdrop: Backdrop | None = None
    snapshot: bool = False
    empty_statistics: bool = False
    round_trip: float | None = None  # through a proxy that adds these seconds

    def __call__(self, lab: Lab) -> Figures:
        with lab.database(self.backdrop) as url:
            return self.at(lab, url)

    def at(self, lab: Lab, url: str) -> Figures:
        jobs = lab.size(self.jobs)
        with connect(url) as db, ExitStack() as stack:
            before = self._fill(db, jobs)
            if self.snapshot:
                hold_snapshot(stack.enter_context(connect(url)))
            if self.round_trip is not None:
                url = stack.enter_context(delayed(url, self.round_trip))
            # Backwards along the key: it meets an unfinished job at once, and never the backdrop.
            last = f"SELECT id FROM dbqueue.jobs WHERE id > {before} ORDER BY id DESC LIMIT 1"
            env: Mapping[str, str] = {} if self.history else {"DBQUEUE_KEEP_FINISHED": "0"}
            with dbqueue_worker(url, self.app, self.flags, env, self.processes) as worker:
                with lab.server.spending(jobs) as spent:
                    figures = method.time_drain(
                        worker, db, f"SELECT ({last}) IS NULL", jobs, self.processes
                    )
                figures |= spent | worker.memory()
            if self.history:
                _check_history(db, before, jobs)
        return figures

    def _fill(self, db: Connection, jobs: int) -> int:
        """Enqueues the jobs, and returns an id that is below theirs and above the backdrop's."""
        before: int = scalar(db, "SELECT nextval(pg_get_serial_sequence('dbqueue.jobs', 'id'))")
        if self.empty_statistics:
            db.execute("VACUUM ANALYZE dbqueue.jobs")
            db.execute("ALTER TABLE dbqueue.jobs SET (autovacuum_enabled = off)")
        self.load(db, jobs)
        method.settle(db, analyze=not self.empty_statistics)
        return before


def _check_history(db: Connection, before: int, jobs: int) -> None:
    query = "SELECT count(*) FROM dbqueue.finished_jobs WHERE id > %s AND state = 'succeeded'"
    if (succeeded := scalar(db, query, before)) < jobs:
        raise Failed(f"only {succeeded:,} of {jobs:,} jobs are in the history as succeeded")
