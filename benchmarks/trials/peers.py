"""The peers at their best settings, driven through the adapters in benchmarks/peers/."""

import json
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from benchmarks import method
from benchmarks.lab import Lab
from benchmarks.peers import install
from benchmarks.server import connect
from benchmarks.trial import Failed, Figures, Trial
from benchmarks.workers import PATIENCE, Worker, environment, running


@dataclass(frozen=True)
class Peer:
    name: str
    adapter: str
    settings: Mapping[str, object]
    # Walking the key backwards meets an unfinished job at once, if there is one.
    finished_sql: str
    share: float = 1  # of the usual number of jobs, for a peer that would take minutes

    def trial(self, work: str) -> Trial:
        """`work` is drain, bulk, single or latency."""
        return Trial(f"{work}: {self.name}", getattr(self, work), peer=True)

    def drain(self, lab: Lab) -> Figures:
        jobs = lab.size(int(method.DRAIN_JOBS * self.share))
        with self._database(lab) as url, connect(url) as db:
            self._produce(url, "bulk", jobs)
            method.settle(db)
            with self._worker(url, "count") as worker, lab.server.spending(jobs) as spent:
                figures = method.time_drain(worker, db, self.finished_sql.format(jobs=jobs), jobs)
        return figures | spent

    def bulk(self, lab: Lab) -> Figures:
        return self._enqueue(lab, "bulk", lab.size(int(method.BULK_JOBS * self.share)))

    def single(self, lab: Lab) -> Figures:
        return self._enqueue(lab, "single", lab.size(method.SINGLE_JOBS))

    def latency(self, lab: Lab) -> Figures:
        with self._database(lab) as url, self._worker(url, "mark") as worker:
            return method.time_wake_ups(
                worker, lambda n: self._produce(url, "paced", n), lab.size(method.WAKE_UPS)
            )

    def _enqueue(self, lab: Lab, command: str, jobs: int) -> Figures:
        with self._database(lab) as url:
            lab.server.admin.execute("CHECKPOINT")
            return {"rate": jobs / self._produce(url, command, jobs)}

    @contextmanager
    def _database(self, lab: Lab) -> Iterator[str]:
        with lab.server.scratch() as url:
            self._produce(url, "install")
            yield url

    def _produce(self, url: str, command: str, jobs: int = 0) -> Any:
        done = subprocess.run(
            [*self._program(), command, str(jobs)],
            env=environment(self._env(url)),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        if done.returncode:
            raise Failed(f"{self.name} failed to {command}\n{done.stderr}")
        return json.loads(done.stdout)

    def _worker(self, url: str, command: str) -> AbstractContextManager[Worker]:
        return running([*self._program(), command, "0"], self._env(url))

    def _program(self) -> list[str]:
        if self.adapter.endswith(".cjs"):
            return [install.node(), str(install.HERE / self.adapter)]
        return [install.python(), "-m", f"benchmarks.peers.{self.adapter}"]

    def _env(self, url: str) -> dict[str, str]:
        return {"BENCH_URL": url, "BENCH_SETTINGS": json.dumps(self.settings)}


def _none_in(rows: str) -> str:
    return f"SELECT (SELECT id FROM {rows} ORDER BY id DESC LIMIT 1) IS NULL"


PGQUEUER = Peer(
    "PgQueuer", "pgqueuer_adapter", {"batch_size": 1000, "pool": 4}, _none_in("pgqueuer")
)
PGQUEUER_DEFAULTS = replace(PGQUEUER, name="PgQueuer on its defaults", settings={})  # wakes sooner
GRAPHILE = Peer(
    "Graphile Worker",
    "graphile_adapter.cjs",
    {
        "concurrentJobs": 24,
        "maxPoolSize": 25,
        "localQueue": {"size": 2000},
        "completeJobBatchDelay": 20,
        "failJobBatchDelay": 0,
    },
    _none_in("graphile_worker._private_jobs"),
)
AWA = Peer(
    "Awa",
    "awa_adapter",
    {"max_workers": 1024},
    """SELECT (SELECT coalesce(sum(completed_count), 0) FROM awa.receipt_completion_batches)
            + (SELECT count(*) FROM awa.done_entries WHERE state = 'completed')
            + (SELECT coalesce(sum(pruned_completed_count), 0) FROM awa.queue_terminal_rollups)
            >= {jobs}""",
)
CHANCY = Peer(
    "Chancy",
    "chancy_adapter",
    {
        "executor": "chancy.executors.asyncex.AsyncExecutor",
        "concurrency": 2000,
        "eager_polling": True,
    },
    _none_in("chancy_jobs WHERE state <> 'succeeded'"),
    share=0.1,
)
PROCRASTINATE = Peer(
    "Procrastinate",
    "procrastinate_adapter",
    {"concurrency": 8, "pool": 8},
    _none_in("procrastinate_jobs WHERE status <> 'succeeded'"),
    share=0.025,
)
ALL = (GRAPHILE, PGQUEUER, AWA, CHANCY, PROCRASTINATE)
