"""Jobs that use no optional feature."""

import asyncio
import os
import time
from pathlib import Path

import dbqueue
from benchmarks import events

app = dbqueue.App()


@app.on_worker_start
def report_ready() -> None:
    events.emit("ready")
    # Several processes start together, so that nobody's imports are timed.
    while Path(events.PATH).read_text().count("ready") < int(os.environ["BENCH_PROCESSES"]):
        time.sleep(0.02)


@app.job
def noop(i: int) -> None:
    events.count()


@app.job
async def async_noop(i: int) -> None:
    events.count()


@app.job
def mark(i: int) -> None:
    events.emit("start", i)


@app.job
def mark_delay(sent_at: float) -> None:
    events.emit("delay", events.now() - sent_at)


@app.job
def nap(seconds: float) -> None:
    if seconds:
        time.sleep(seconds)
    events.count()


@app.job
async def async_nap(seconds: float) -> None:
    await asyncio.sleep(seconds)
    events.count()


@app.job
def carry(text: str) -> None:
    events.count()


@app.job(retry=dbqueue.Retry(attempts=3, wait=0))
def fail_twice(i: int) -> None:
    if dbqueue.current().attempt < 3:
        raise ConnectionError("the service is down")
    events.count()


@app.job
def report_progress(calls: int) -> None:
    job = dbqueue.current()
    started = events.now()
    for done in range(calls):
        job.progress(done, calls)
    events.emit("seconds", events.now() - started)
