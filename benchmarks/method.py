"""How a drain and a wake-up are timed: the same code for dbqueue and for every peer."""

import time
from collections.abc import Callable, Sequence

from benchmarks.events import STEP
from benchmarks.server import Connection, scalar
from benchmarks.trial import Figures, percentiles
from benchmarks.workers import Worker

DRAIN_JOBS = 200_000
BULK_JOBS = 200_000
SINGLE_JOBS = 5_000
WAKE_UPS = 200
WARM_UP = 10  # wake-ups that are thrown away


def settle(db: Connection, analyze: bool = True) -> None:
    """Leaves no work from the load for the timed span, and readies `db` for `time_drain`."""
    if analyze:
        db.execute("ANALYZE")
    db.execute("CHECKPOINT")
    db.execute("SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off")


def time_drain(
    worker: Worker, db: Connection, finished_sql: str, jobs: int, processes: int = 1
) -> Figures:
    """From the worker's "ready" until the database shows that every job has finished.

    The database is asked only once the handlers have counted to the end.
    """
    worker.wait_for("step", jobs // STEP - (processes - 1))  # each process has a remainder
    ended = worker.wait_until(lambda: scalar(db, finished_sql), lambda: "the jobs to be saved")
    seconds = ended - worker.ready_at
    return {"rate": jobs / seconds, "seconds": seconds, "ms_each": seconds * 1000 / jobs}


def time_wake_ups(worker: Worker, send: Callable[[int], Sequence[float]], jobs: int) -> Figures:
    """From just before `enqueue` to the job's first line. `send` returns when each job left."""
    time.sleep(1)  # until the worker is listening and idle
    sent = send(WARM_UP + jobs)
    starts = worker.wait_for("start", len(sent))
    return percentiles((at - sent[int(i)]) * 1000 for i, at in starts if i >= WARM_UP)
