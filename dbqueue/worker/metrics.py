"""A worker's metrics: the sums of its processes' counts, which outlive the processes."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate
from weakref import WeakKeyDictionary

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from dbqueue.worker.counts import BOUNDS, Counts, Histogram
from dbqueue.worker.spawn import Spawned

# Queues may be named at run time, one for each tenant. The later ones share a label.
MOST_QUEUES = 100
OTHER_QUEUES = "(other)"
JOB = "job_name"  # Prometheus puts a label named `job` on all that it scrapes


class Metrics(Collector):
    def __init__(self, children: list[Spawned], is_ready: Callable[[], bool]) -> None:
        self._children = children
        self._is_ready = is_ready
        self._lock = threading.Lock()
        self._sums = Counts()
        self._latest: WeakKeyDictionary[Spawned, Counts] = WeakKeyDictionary()
        self._started = 0
        self._queues: set[str] = set()

    def add(self, child: Spawned, counts: Counts) -> None:
        with self._lock:
            self._started += child not in self._latest
            self._latest[child] = counts
            for (queue, job, outcome), attempts in counts.attempts.items():
                self._sums.attempts[self._label(queue), job, outcome] += attempts
            for job, histogram in counts.durations.items():
                self._sums.durations[job].add(histogram)
            for queue, histogram in counts.waits.items():
                self._sums.waits[self._label(queue)].add(histogram)

    def collect(self) -> list[Metric]:
        with self._lock:
            return [*self._of_jobs(), *self._of_processes()]

    def _label(self, queue: str) -> str:
        if len(self._queues) < MOST_QUEUES:
            self._queues.add(queue)
        return queue if queue in self._queues else OTHER_QUEUES

    def _of_jobs(self) -> Iterable[Metric]:
        sums = self._sums
        attempts = CounterMetricFamily(
            "dbqueue_attempts", "Runs of jobs that have ended.", labels=["queue", JOB, "outcome"]
        )
        for labels, count in sums.attempts.items():
            attempts.add_metric(labels, count)
        yield attempts
        yield _histograms("dbqueue_duration_seconds", "How long runs took.", JOB, sums.durations)
        yield _histograms("dbqueue_wait_seconds", "From due to claimed.", "queue", sums.waits)

    def _of_processes(self) -> Iterable[Metric]:
        living = [self._latest[child] for child in list(self._children) if child in self._latest]
        yield _by_kind("dbqueue_running", "Jobs that are running.", [c.running for c in living])
        yield _by_kind("dbqueue_slots", "Jobs that can run at once.", [c.slots for c in living])
        yield GaugeMetricFamily("dbqueue_processes", "Processes that run jobs.", len(living))
        yield CounterMetricFamily(
            "dbqueue_process_starts", "Processes started, replacements included.", self._started
        )
        yield GaugeMetricFamily("dbqueue_ready", "1 while /ready passes.", self._is_ready())


def _histograms(name: str, help: str, label: str, found: Mapping[str, Histogram]) -> Metric:
    family = HistogramMetricFamily(name, help, labels=[label])
    bounds = [*(str(float(bound)) for bound in BOUNDS), "+Inf"]
    for value, histogram in found.items():
        counts = accumulate(histogram.buckets[place] for place in range(len(bounds)))
        family.add_metric([value], list(zip(bounds, counts, strict=True)), histogram.total)
    return family


def _by_kind(name: str, help: str, of_each: list[Counter[str]]) -> Metric:
    family = GaugeMetricFamily(name, help, labels=["kind"])
    for kind in ("thread", "async"):
        family.add_metric([kind], sum(counts[kind] for counts in of_each))
    return family
