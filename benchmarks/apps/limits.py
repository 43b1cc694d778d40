"""Jobs under flow control."""

import asyncio

import dbqueue
from benchmarks import events
from benchmarks.apps.plain import app


@app.job(concurrency=dbqueue.Concurrency(1, key="{k}"))
def keyed(k: int) -> None:
    events.count()


@app.job(concurrency=dbqueue.Concurrency(1, key="{k}"))
async def hold_key(k: int) -> None:
    await asyncio.Event().wait()


@app.job(unique=True)
def unique(i: int) -> None:
    events.count()
