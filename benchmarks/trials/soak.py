"""A long steady run, with an old snapshot held through its middle half."""

import time

from benchmarks.apps.plain import app, mark_delay, noop
from benchmarks.events import now
from benchmarks.lab import Lab
from benchmarks.server import Connection, connect, scalar
from benchmarks.trial import Figures, describe, percentiles, say
from benchmarks.trials.drain import hold_snapshot
from benchmarks.workers import dbqueue_worker

RATE = 4_500  # jobs a second: 5,400,000 in 20 minutes
COMMITS = 50  # a second
SAMPLES = 20  # one a minute, in a run of the usual length
SNAPSHOT = range(5, 15)


def soak(lab: Lab) -> Figures:
    span = lab.minutes * 60 / SAMPLES
    samples = lab.series["soak"] = []
    env = {"DBQUEUE_KEEP_FINISHED": "30"}
    with (
        lab.database() as url,
        connect(url) as db,
        connect(url) as holder,
        dbqueue_worker(url, env=env) as worker,
    ):
        commits = 0
        for number in range(SAMPLES):
            if number == SNAPSHOT.start:
                hold_snapshot(holder)
            elif number == SNAPSHOT.stop:
                holder.execute("ROLLBACK")
            earlier, commits = commits, commits + _send(db, span)
            delays = worker.wait_for("delay", commits)[earlier:]
            sample = {"minute": (number + 1) * span / 60, "snapshot": float(number in SNAPSHOT)}
            sample |= percentiles(delay * 1000 for delay, _ in delays) | worker.memory()
            sample["table_mb"] = scalar(db, "SELECT pg_total_relation_size('dbqueue.jobs')") / 1e6
            samples.append(sample)
            say(f"  {describe(sample)}")
    phases = {
        "before": samples[1 : SNAPSHOT.start],
        "during": samples[SNAPSHOT.start : SNAPSHOT.stop],
        "after": samples[-3:],
    }
    return {"jobs": commits * (RATE // COMMITS)} | {
        f"{figure}_{phase}": max(sample[figure] for sample in part)
        for phase, part in phases.items()
        for figure in ("p99_ms", "rss_mb", "table_mb")
    }


def _send(db: Connection, seconds: float) -> int:
    """Enqueues at the steady rate. The last job of each commit reports how long it waited."""
    commits = max(1, round(seconds * COMMITS))
    started = now()
    for commit in range(commits):
        time.sleep(max(0, started + commit / COMMITS - now()))
        app.enqueue_all(db, [*map(noop.call, range(RATE // COMMITS - 1)), mark_delay.call(now())])
    return commits
