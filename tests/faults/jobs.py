"""The app of the fault tests. Its jobs note what they do in a file, and wait for gates to open."""

import asyncio
import ctypes
import json
import multiprocessing
import os
import signal
import time
from pathlib import Path

from sqlalchemy import text

import dbqueue

app = dbqueue.App(retry=dbqueue.Retry(attempts=3, wait=0))
job = dbqueue.current
WRITE = text("INSERT INTO writes VALUES (:id, :pid)")
hoard = []


def note(event, id=None):
    entry = {"event": event, "id": id, "pid": os.getpid(), "at": time.monotonic()}
    with open("events", "a") as file:
        file.write(json.dumps(entry) + "\n")


def wait_at(gate):
    """`gate` opens for all processes, and `gate-PID` for one."""
    while gate and not (Path(gate).exists() or Path(f"{gate}-{os.getpid()}").exists()):
        time.sleep(0.02)


def write():
    job().session.execute(WRITE, {"id": job().id, "pid": os.getpid()})


app.on_worker_start(lambda: note("worker started"))
app.on_worker_stop(lambda: note("worker stopped"))
app.before_perform(lambda job: note("start", job.id))
app.after_perform(lambda job: note("end", job.id))
app.on_error(lambda job, error: note(f"error {type(error).__name__}", job.id))
app.on_failed(lambda job, error: note(f"failed {type(error).__name__}", job.id))


@app.job(name="plain")
def plain(gate: str = ""):
    wait_at(gate)


@app.job(name="aplain")
async def aplain(gate: str = ""):
    while gate and not Path(gate).exists():
        await asyncio.sleep(0.02)


@app.job(name="write_late")
def write_late(gate: str = ""):
    wait_at(gate)
    write()


@app.job(name="write_early")
def write_early(gate: str = ""):
    write()
    note("wrote", job().id)
    wait_at(gate)


@app.job(name="awrite")
async def awrite():
    await job().async_session.execute(WRITE, {"id": job().id, "pid": os.getpid()})


@app.job(name="lock")
def lock(gate: str = ""):
    job().session.execute(text("LOCK TABLE writes"))
    write()
    note("locked", job().id)
    wait_at(gate)


@app.job(name="query")
def query(gate: str):
    """Holds a lock in a backend that is too busy to notice that its client has gone."""
    job().session.execute(text("LOCK TABLE writes"))
    note("locked", job().id)
    if not Path(gate).exists():
        job().session.execute(text("SELECT pg_sleep(600)"))


@app.job(name="only_one", concurrency=dbqueue.Concurrency(1))
def only_one(gate: str = ""):
    wait_at(gate)


@app.job(name="twice_a_while", rate=dbqueue.Rate(2, per=3))
def twice_a_while():
    pass


@app.job(name="polite")
def polite():
    while True:
        job().raise_if_stopping()
        time.sleep(0.02)


@app.job(name="parent")
def parent(queue: str, gate: str = ""):
    wait_at(gate)
    plain.set(queue=queue).enqueue(job().session)


@app.job(name="forks")
def forks():
    process = multiprocessing.get_context("fork").Process(target=wait_at, args=["never"])
    process.start()
    while process.is_alive():
        process.terminate()
        process.join(0.05)


@app.job(name="grow")
def grow(megabytes: int):
    hoard.append(b"x" * megabytes * 10**6)


@app.job(name="poison")
def poison(gate: str = ""):
    wait_at(gate)
    os.kill(os.getpid(), signal.SIGKILL)


@app.job(name="poison_hook")
def poison_hook():
    os._exit(3)


poison_hook.on_failed(lambda job, error: os._exit(4))


app.job(lambda: None, name="poison_error_hook").on_error(lambda job, error: os._exit(5))


@app.job(name="fails", retry=dbqueue.Retry(attempts=1))
def fails():
    raise ValueError("as it should")


@app.job(name="unstorable_error", retry=dbqueue.Retry(attempts=2, wait=0))
def unstorable_error():
    raise ValueError("\0\ud800" + "x" * 10**7)


@app.job(name="unstorable_result")
def unstorable_result(huge: bool) -> str:
    return "x" * 10**7 if huge else "\0\ud800"


def hold_the_gil(seconds):
    ctypes.PyDLL(None).sleep(seconds)


@app.job(name="hog")
def hog(seconds: int):
    hold_the_gil(seconds)


@app.job(name="block_loop")
async def block_loop(seconds: int):
    time.sleep(seconds)


def timed(function):
    """A job with two attempts of half a second."""
    retry = dbqueue.Retry(attempts=2, wait=0)
    return app.job(function, name=function.__name__, timeout=0.5, retry=retry)


@timed
async def timed_task():
    try:
        await asyncio.sleep(600)
    except asyncio.CancelledError:
        note("cancelled", job().id)
        raise


@timed
def timed_polite():
    polite()


@timed
def timed_query():
    job().session.execute(text("LOCK TABLE writes"))
    write()
    job().session.execute(text("SELECT pg_sleep(600)"))


@timed
def timed_late(writes: bool):
    if writes:
        write_early()
    while not job().stopping:
        time.sleep(0.02)
    wait_at("late")


@timed
def timed_stuck():
    time.sleep(600)


@timed
def stuck_error_hook():
    pass


stuck_error_hook.on_error(lambda job, error: time.sleep(600))


@timed
def timed_hog():
    hold_the_gil(600 if job().attempt == 1 else 0)


@timed
async def timed_deaf():
    while job().attempt == 1:
        try:
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            note("ignored", job().id)
