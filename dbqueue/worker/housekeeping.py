"""A worker's slow chores: its own row, the figures for charts, and pruning."""

import logging
import os
import socket
from collections.abc import Callable, Sequence
from time import monotonic

from psycopg.errors import QueryCanceled

from dbqueue.running.run import Run
from dbqueue.settings import Settings
from dbqueue.store import outcomes, pruning, schedules, workers
from dbqueue.store.connection import Connection
from dbqueue.worker.heartbeat import INTERVAL
from dbqueue.worker.lanes import Lanes
from dbqueue.worker.listener import Listener
from dbqueue.worker.loop import Chore
from dbqueue.worker.sessions import WorkerHost

log = logging.getLogger("dbqueue.worker")

# With no history, a job's result is kept this long, for whoever waits for it.
BRIEFLY = 60.0
CHUNK = 2000


class Presence(Chore):
    """Keeps the worker's row in place, and stands in when the supervisor's heartbeats fail."""

    def __init__(
        self,
        host: WorkerHost,
        settings: Settings,
        listener: Listener,
        on_rejoin: Callable[[], None],
    ) -> None:
        self._id = host.id
        self._listener = listener
        self._on_rejoin = on_rejoin
        self.row = {
            "id": host.id,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "queues": settings.queues,
            "patterns": [lane.pattern for lane in Lanes(settings.queues).all],
            "names": list(host.app.declarations),
            "threads": settings.threads,
            "async_slots": settings.async_slots,
            "listening": False,
        }

    def step(self, db: Connection) -> float:
        presence = workers.read_presence(db, self._id)
        if presence is None:
            log.warning("This worker was declared dead, and its jobs were given away. It rejoins.")
            workers.register(db, self.row)
            self._on_rejoin()
            return 0
        listening, silence = presence
        if silence > 2 * INTERVAL:  # the supervisor is frozen, or was refused a connection
            workers.beat(db, [self._id])
        if listening != self._listener.listening:
            workers.set_listening(db, self._id, not listening)
        return INTERVAL


class Throughput(Chore):
    """Runs in the completer's loop, so the two never touch the tallies at once."""

    def __init__(self) -> None:
        self._tallies: dict[str, list[float]] = {}

    def count(self, runs: Sequence[Run]) -> None:
        tallies = self._tallies
        for run in runs:
            outcome, row = run.outcome, run.row
            if run.state == "lost" or (outcome and outcome.kind in ("returned", "unknown")):
                continue
            tally = tallies.get(row[5]) or tallies.setdefault(row[5], [0, 0, 0, 0.0])
            if outcome is None:
                tally[0] += 1
            else:
                tally[1 if outcome.kind in ("retried", "failed") else 2] += 1
            tally[3] += run.claim.at - row[1]

    def step(self, db: Connection) -> float:
        if self._tallies:
            rows = [
                {
                    "queue": queue,
                    "attempts": succeeded + errored + other,
                    "succeeded": succeeded,
                    "errored": errored,
                    "waited": waited,
                }
                for queue, (succeeded, errored, other, waited) in self._tallies.items()
            ]
            outcomes.add_throughput(db, rows)
            self._tallies = {}
        return 5


class Pruner(Chore):
    def __init__(self, settings: Settings) -> None:
        self._keep = settings.keep_finished or BRIEFLY
        self._keep_failed = settings.keep_failed
        shortest = min(self._keep, self._keep if self._keep_failed is None else self._keep_failed)
        self._interval = min(max(shortest / 4, 1), 30)
        self._chunk = CHUNK

    def step(self, db: Connection) -> float:
        began = monotonic()
        try:
            more = self._prune(db)
        except QueryCanceled:  # by a short statement_timeout
            if self._chunk == 1:
                raise
            self._chunk = max(self._chunk // 4, 1)
            return 0
        if more:
            return monotonic() - began  # half of the time is left to other work
        self._chunk = min(self._chunk * 2, CHUNK)
        schedules.prune_abandoned_schedules(db)
        return self._interval

    def _prune(self, db: Connection) -> bool:
        """Returns whether there may be more."""
        more = [
            pruning.prune_history(db, self._keep, self._chunk),
            pruning.prune_leftovers(db, self._keep, self._chunk),
            pruning.merge_receipts(db),
        ]
        if self._keep_failed is not None:
            more.append(pruning.prune_failed(db, self._keep_failed, self._chunk))
        return any(more)
