"""Children that have stopped reporting to their supervisor.

A job that holds the GIL silences its process, and may do so for as long as its timeout allows.
"""

import logging
import math
from contextlib import suppress
from time import monotonic

import psutil

from dbqueue.store import workers
from dbqueue.store.connection import Connection
from dbqueue.worker.heartbeat import PATIENCE
from dbqueue.worker.messages import STUCK_AFTER
from dbqueue.worker.spawn import Spawned

log = logging.getLogger("dbqueue.worker")


def end_if_hopeless(db: Connection, child: Spawned) -> None:
    """Kill it if it is frozen, or if its own watchdog cannot get at a job past its timeout."""
    silence = monotonic() - child.heard_at
    if silence < STUCK_AFTER:
        return
    overdue = [
        id
        for id, name, seconds in workers.running_for(db, child.id)
        if seconds > child.timeouts.get(name, math.inf) + STUCK_AFTER
    ]
    if overdue:
        log.error("Job %d is past its timeout, and its process does not answer.", overdue[0])
        child.timed_out = overdue
        child.kill("its process was killed, because another job there was past its timeout")
    elif silence > PATIENCE and _is_frozen(child):
        child.kill("its process was frozen, and was killed")


def _is_frozen(child: Spawned) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(child.process.pid).status() == psutil.STATUS_STOPPED
    return False
