"""How a worker talks to the process that measures it: lines of "KIND VALUE TIME" in a file.

The worker stamps each line itself, so a slow reader changes no figure. The peers' environment
imports this module too: it needs only the standard library.
"""

import itertools
import os
import time

now = time.monotonic  # one clock for every process on the machine

CHUNK = 10_000  # jobs a commit in a bulk enqueue
GAP = 0.02  # seconds between the jobs that time a wake-up
STEP = 100  # a drain reports once in this many jobs
PATH = os.environ.get("BENCH_EVENTS", os.devnull)

_file = os.open(PATH, os.O_WRONLY | os.O_APPEND)
_handled = itertools.count(1)


def emit(kind: str, value: float = 0) -> None:
    os.write(_file, f"{kind} {value} {now()}\n".encode())


def count() -> None:
    """The whole of a no-op job. It counts, so that nobody polls the database during a drain."""
    if next(_handled) % STEP == 0:
        emit("step")
