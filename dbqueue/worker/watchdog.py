"""Stopping runs: for their timeout, for a cancellation, or for a shutdown."""

import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from dbqueue.running.run import Run, Stop
from dbqueue.running.saving import save_progress
from dbqueue.store import outcomes
from dbqueue.store.connection import Connection, sever
from dbqueue.worker.loop import Chore
from dbqueue.worker.messages import STUCK_AFTER
from dbqueue.worker.pools import AsyncPool, Pool

log = logging.getLogger("dbqueue.worker")


class Watchdog:
    """Needs no database, so that timeouts hold through an outage."""

    def __init__(self, pools: Sequence[Pool], tasks: AsyncPool) -> None:
        self._pools = pools
        self._tasks = tasks
        self._overdue: dict[Run, float] = {}  # since when
        self.stuck: list[Run] = []

    def running(self) -> list[Run]:
        return [run for pool in self._pools for run in pool.running() if not run.isolated]

    def step(self) -> None:
        now = monotonic()
        overdue = {}
        for run in self.running():
            if run.declaration and run.began and now - run.began > run.declaration.timeout:
                overdue[run] = self._overdue.get(run, now)
                if run not in self._overdue:
                    self.stop(run, Stop.TIMEOUT)
                    _end_transaction(run)
        self._overdue = overdue
        self.stuck = [run for run, since in overdue.items() if now - since > STUCK_AFTER]

    def stop(self, run: Run, reason: Stop) -> None:
        if run.stop is not Stop.TAKEN:
            run.stop = reason
        if run.is_async:
            self._tasks.cancel(run)


class Monitor(Chore):
    """Publishes the progress of running jobs, and learns which of them were cancelled."""

    INTERVAL = 0.1
    OWNERSHIP_INTERVAL = 0.4

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._checked_at = 0.0

    def step(self, db: Connection) -> float:
        runs = self._watchdog.running()
        save_progress(db, runs)
        now = monotonic()
        long = [r for r in runs if r.began and now - r.began > 0.2 and r.stop is not Stop.TAKEN]
        if long and now - self._checked_at >= self.OWNERSHIP_INTERVAL:
            self._checked_at = now
            owned = outcomes.still_owned(db, [run.id for run in long])
            for run in long:
                if (run.id, run.claim.token) not in owned:
                    self._watchdog.stop(run, Stop.TAKEN)
        return self.INTERVAL if runs else 2 * self.INTERVAL


def _end_transaction(run: Run) -> None:
    """End a thread's query and transaction, whose locks would block the job's next attempt."""
    if run.workspace is not None and not run.is_async:
        handles = list(run.workspace.connections)
        threading.Thread(target=_cancel_and_sever, args=(handles,), daemon=True).start()


def _cancel_and_sever(handles: list[Any]) -> None:
    # A handle that has gone back to its pool has no connection: that may be another job's by now.
    for handle in handles:
        with suppress(Exception):
            connection = handle.dbapi_connection
            getattr(connection, "cancel_safe", connection.cancel)()
        sever(handle.dbapi_connection)
