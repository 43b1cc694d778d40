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
"""


def idle(lab: Lab) -> Figures:
    with lab.database() as url, dbqueue_worker(url) as worker:
        time.sleep(1.5)  # the start-up is over
        started, used = now(), cpu_seconds(worker.process)
        time.sleep(max(1, 6 * lab.scale))  # the kernel reports CPU time in steps of 10 ms
        share = (cpu_seconds(worker.process) - used) / (now() - started)
        return {"cpu_percent": share * 100} | worker.memory()


def import_time(lab: Lab) -> Figures:
    times = [float(subprocess.check_output([sys.executable, "-c", _TIME_IMPORT])) for _ in range(3)]
    return {"ms": statistics.median(times) * 1000}
