"""BENCH_SCHEDULES recurring jobs, each every BENCH_PERIOD seconds."""

import os
import time
from datetime import timedelta

import dbqueue
from benchmarks import events
from benchmarks.apps.plain import app


@app.job
def tick() -> None:
    due = dbqueue.current().scheduled_for
    assert due is not None
    events.emit("late", time.time() - due.timestamp())


period = timedelta(seconds=float(os.environ["BENCH_PERIOD"]))
for number in range(int(os.environ["BENCH_SCHEDULES"])):
    app.schedule(f"tick-{number}", period, tick.call())
