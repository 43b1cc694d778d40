"""What a worker process counts for /metrics. It exists only while the health port is on."""

import threading
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence

from dbqueue.running.run import Run
from dbqueue.worker.counts import BOUNDS, Counts, Histogram
from dbqueue.worker.crew import Crew
from dbqueue.worker.job_log import outcome_of

UNDECLARED = "(unknown)"


class Meter:
    def __init__(self, crew: Crew) -> None:
        self._pools = {"thread": crew.threads, "async": crew.tasks}
        self._lock = threading.Lock()
        self._counts = Counts()
        crew.completer.observers.append(self._count)

    def take(self) -> Counts:
        """What has ended since the last call, and what is running now."""
        with self._lock:
            counts, self._counts = self._counts, Counts()
        counts.running = Counter({kind: len(pool.running()) for kind, pool in self._pools.items()})
        counts.slots = Counter({kind: pool.size for kind, pool in self._pools.items()})
        return counts

    def _count(self, runs: Sequence[Run]) -> None:
        groups: defaultdict[tuple[str, str, str], list[Run]] = defaultdict(list)
        for run in runs:
            if outcome := "succeeded" if run.state == "succeeded" else outcome_of(run):
                # A row can name anything, so only declared names become labels.
                job = run.declaration.name if run.declaration else UNDECLARED
                groups[run.row[5], job, outcome].append(run)
        with self._lock:
            counts = self._counts
            for (queue, job, outcome), group in groups.items():
                counts.attempts[queue, job, outcome] += len(group)
                _observe(counts.durations[job], [run.seconds for run in group])
                _observe(counts.waits[queue], [max(run.waited, 0) for run in group])


def _observe(histogram: Histogram, values: list[float]) -> None:
    histogram.buckets.update([bisect_left(BOUNDS, value) for value in values])
    histogram.total += sum(values)
