"""Inputs that nothing was tuned to, each at ten times a small size and beside that size."""

from dataclasses import replace
from random import Random

from benchmarks.apps.limits import unique
from benchmarks.apps.plain import carry, fail_twice, nap, noop
from benchmarks.events import CHUNK
from benchmarks.row import Figure, Row
from benchmarks.server import Connection
from benchmarks.trial import Trial
from benchmarks.trials.drain import Drain, each, enqueue_all, in_queues
from benchmarks.trials.enqueue import AsyncEnqueue, Enqueue


def _heavy(db: Connection, jobs: int) -> None:
    text = Random(0).randbytes(50_000).hex()  # which Postgres cannot compress
    enqueue_all(db, (carry.call(text) for _ in range(jobs)))


def _mixed(db: Connection, jobs: int) -> None:
    durations = Random(0).choices([0, 0.001, 0.01, 0.1], weights=[900, 90, 9, 1], k=jobs)
    enqueue_all(db, map(nap.call, durations))


def _prioritised(db: Connection, jobs: int) -> None:
    levels = Random(0).choices([noop.set(priority=level) for level in range(1000)], k=jobs)
    enqueue_all(db, (level.call(i) for i, level in enumerate(levels)))


def _unique_one_by_one(db: Connection, jobs: int) -> None:
    for i in range(jobs):
        unique.enqueue(db, i // 2)


def _at_two_sizes(name: str, work: str, small: Drain | Enqueue | AsyncEnqueue) -> Row:
    large = replace(small, jobs=small.jobs * 10)
    beside = Figure(Trial(f"{name}: small", small), label=f"{small.jobs:,} jobs")
    return Row(name, f"{work}, {large.jobs:,} jobs", Figure(Trial(name, large)), [beside])


ROWS = [
    _at_two_sizes("heavy", "Drain 100 KB arguments", Drain(300, _heavy)),
    _at_two_sizes("heavy-enqueue", "`enqueue_all` 100 KB arguments", Enqueue(300, _heavy)),
    _at_two_sizes("mixed", "Drain a mix of 0 to 100 ms", Drain(10_000, _mixed)),
    _at_two_sizes("priorities", "Drain 1,000 priorities", Drain(20_000, _prioritised)),
    _at_two_sizes("retries", "Drain jobs that fail twice", Drain(2_000, each(fail_twice.call))),
    _at_two_sizes("workers", "Drain one queue with 16 workers", Drain(20_000, processes=16)),
    _at_two_sizes(
        "pattern",
        "Drain `tenant_*` over 200 queues",
        Drain(20_000, in_queues(200, "tenant_"), flags=["--queues", "tenant_*"]),
    ),
    _at_two_sizes(
        "unique",
        "Unique `enqueue`, half duplicates",
        Enqueue(1_000, _unique_one_by_one, stored=0.5),
    ),
    _at_two_sizes(
        "unique-bulk",
        "Unique `enqueue_all`, half duplicates",
        Enqueue(5_000, each(lambda i: unique.call(i // 2)), stored=0.5),
    ),
    _at_two_sizes("aenqueue", "`aenqueue` in an AsyncSession", AsyncEnqueue(500, per_commit=1)),
    _at_two_sizes("aenqueue-bulk", "`aenqueue_all`", AsyncEnqueue(20_000, per_commit=CHUNK)),
]
