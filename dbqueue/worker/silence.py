"""Children that have stopped reporting to their supervisor.

A job that holds the GIL silences its process, and may do so for as long as its timeout allows.
"""

import logging
import math
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic

import psutil

from dbqueue.store import workers
from dbqueue.store.connection import Connection
from dbqueue.worker.heartbeat import PATIENCE
from dbqueue.worker.messages import STUCK_AFTER
from dbqueue.worker.spawn import Spawned

log = logging.getLogger("dbqueue.worker")


def end_if_hopeless(db: Connection, children: Iterable[Spawned]) -> None:
    """Kill those that are frozen, or whose own watchdog cannot get at a job past its timeout."""
    for child in children:
        silence = monotonic() - child.heard_at
        if child.hello is None or silence < STUCK_AFTER:
            continue
        child.timed_out = [
            id
            for id, name, seconds in workers.running_for(db, child.id)
            if seconds > child.hello.timeouts.get(name, math.inf) + STUCK_AFTER
        ]
        if child.timed_out:
            log.error("Job %d holds its process past its timeout.", child.timed_out[0])
        if child.timed_out or (silence > PATIENCE and _is_frozen(child)):
            child.process.kill()


def _is_frozen(child: Spawned) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(child.process.pid).status() == psutil.STATUS_STOPPED
    return False
