"""Vouching for workers, and rescuing the jobs of those that nobody vouches for."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic, sleep
from typing import Self

from dbqueue.store import workers
from dbqueue.store.connection import Connection
from dbqueue.worker.loop import Chore, Loop

log = logging.getLogger("dbqueue.worker")

INTERVAL = 2.0
# Evidence acts fast and suspicion slowly: silence with a closed connection, and silence alone.
CLOSED_PATIENCE = 8.0
PATIENCE = 45.0


class Heartbeat(Chore):
    """Runs in the supervisor, where no job can keep it from the GIL."""

    def __init__(self, db: Connection) -> None:
        self.loop = Loop("heartbeat", db, [self], patience=15)
        self.also: Callable[[Connection], None] = lambda db: None  # after each beat
        self._living: set[int] = set()
        self._leaving: deque[tuple[int, str | None, Sequence[int]]] = deque()
        self._unbroken_since = 0.0
        self._last_beat: float | None = None

    @classmethod
    def started(cls, conninfo: str, schema: str, worker: int) -> Self:
        heartbeat = cls(Connection(conninfo, schema, "dbqueue supervisor"))
        heartbeat.add(worker)
        heartbeat.loop.start()
        return heartbeat

    def add(self, worker: int) -> None:
        self._living.add(worker)
        self.wake()

    def remove(self, worker: int, death: str | None = None, timed_out: Sequence[int] = ()) -> None:
        """Its process has ended: release its jobs."""
        self._living.discard(worker)
        self._leaving.append((worker, death, timed_out))
        self.wake()

    def close(self) -> None:
        deadline = monotonic() + 3
        while self._leaving and not self.loop.troubled and monotonic() < deadline:
            sleep(0.005)
        self.loop.stop(wait=0.2)

    def step(self, db: Connection) -> float:
        last, self._last_beat = self._last_beat, None
        workers.beat(db, list(self._living))
        self._last_beat = now = monotonic()
        if last is None or now - last > 3 * INTERVAL:
            self._unbroken_since = now
        for _ in range(len(self._leaving)):
            worker, death, timed_out = self._leaving[0]
            if timed_out:
                workers.mark_timed_out(db, worker, timed_out)
            if not workers.remove_worker(db, worker, death):
                self._leaving.append(self._leaving[0])
            self._leaving.popleft()
        witnessed = now - self._unbroken_since
        for name in workers.rescue_from_silent_workers(db, witnessed, CLOSED_PATIENCE, PATIENCE):
            log.warning("The worker %s has gone silent. Its jobs will run again.", name)
        self.also(db)
        return 0.1 if self._leaving else INTERVAL
