"""What dbqueue costs while it does nothing."""

import statistics
import subprocess
import sys
import time

from benchmarks.events import now
from benchmarks.lab import Lab
from benchmarks.server import cpu_seconds
from benchmarks.trial import Figures
from benchmarks.workers import dbqueue_worker

_TIME_IMPORT = """
import time, sqlalchemy
started = time.perf_counter()
import dbqueue
print(time.perf_counter() - started)
dbqueue.App()
print(time.perf_counter() - started)
"""


def idle(lab: Lab) -> Figures:
    with lab.database() as url, dbqueue_worker(url) as worker:
        time.sleep(1.5)  # the start-up is over
        started, used = now(), cpu_seconds(worker.process)
        time.sleep(max(1, 12 * lab.scale))  # the kernel reports CPU time in steps of 10 ms
        share = (cpu_seconds(worker.process) - used) / (now() - started)
        return {"cpu_percent": share * 100} | worker.memory()


def import_time(lab: Lab) -> Figures:
    """The package loads its names on first use, so making an App is timed too."""
    runs = [subprocess.check_output([sys.executable, "-c", _TIME_IMPORT]).split() for _ in range(3)]
    bare, with_app = (statistics.median(map(float, times)) for times in zip(*runs, strict=True))
    return {"import_ms": bare * 1000, "app_ms": with_app * 1000}
