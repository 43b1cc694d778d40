"""Vouching for workers, and rescuing the jobs of those that nobody vouches for."""

import logging
import math
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic, sleep

from dbqueue.store import workers
from dbqueue.store.connection import Connection
from dbqueue.worker.loop import Chore, Loop

log = logging.getLogger("dbqueue.worker")

INTERVAL = 2.0
# Evidence acts fast and suspicion slowly: silence with a closed connection, and silence alone.
CLOSED_PATIENCE = 8.0
PATIENCE = 45.0


class Heartbeat(Chore):
    """Runs in the supervisor, where no job can keep it from the GIL. The first `add` starts it."""

    def __init__(
        self, conninfo: str, schema: str, after_beat: Callable[[Connection], None] | None = None
    ) -> None:
        db = Connection(conninfo, schema, "dbqueue supervisor")
        self.loop = Loop("heartbeat", db, [self], patience=15)
        self._after_beat = after_beat
        self._living: set[int] = set()
        self._leaving: deque[tuple[int, str | None, Sequence[int]]] = deque()
        self._released_at = -math.inf
        self._unbroken_since = 0.0
        self._last_beat: float | None = None

    @property
    def released_at(self) -> float:
        """When it last released a worker's jobs. Infinity while it has yet to."""
        return math.inf if self._leaving else self._released_at

    def add(self, worker: int) -> None:
        self._living.add(worker)
        self.wake()
        if not self.loop.alive:
            self.loop.start()

    def remove(self, worker: int, death: str | None = None, timed_out: Sequence[int] = ()) -> None:
        """Its process has ended: release its jobs."""
        self._living.discard(worker)
        self._leaving.append((worker, death, timed_out))
        self.wake()

    def close(self) -> None:
        deadline = monotonic() + 3
        while self._leaving and monotonic() < deadline:
            sleep(0.005)
        self.loop.stop(wait=0.2)

    def step(self, db: Connection) -> float:
        witnessed = self._beat(db)
        for _ in range(len(self._leaving)):
            self._release_next(db)
        for name in workers.rescue_from_silent_workers(db, witnessed, CLOSED_PATIENCE, PATIENCE):
            log.warning("The worker %s has gone silent. Its jobs will run again.", name)
        if self._after_beat is not None:
            self._after_beat(db)
        return 0.1 if self._leaving else INTERVAL

    def _beat(self, db: Connection) -> float:
        """Returns for how long the database has been within reach without a break."""
        last, self._last_beat = self._last_beat, None
        workers.beat(db, list(self._living))
        self._last_beat = now = monotonic()
        if last is None or now - last > 3 * INTERVAL:
            self._unbroken_since = now
        return now - self._unbroken_since

    def _release_next(self, db: Connection) -> None:
        worker, death, timed_out = self._leaving[0]
        if workers.remove_worker(db, worker, death, timed_out):
            self._released_at = monotonic()
        else:
            self._leaving.append(self._leaving[0])
        self._leaving.popleft()
