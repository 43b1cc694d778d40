"""`--burst`: noticing that nothing is left for this worker to do."""

from collections.abc import Callable, Sequence

from dbqueue.store import claims
from dbqueue.store.connection import Connection
from dbqueue.worker.completer import Completer
from dbqueue.worker.feed import Feed
from dbqueue.worker.intake import Intake
from dbqueue.worker.loop import Backoff, Chore
from dbqueue.worker.upkeep import Upkeep


class Burst(Chore):
    def __init__(
        self,
        worker: int,
        feeds: Sequence[Feed],
        intake: Intake,
        upkeep: Upkeep,
        scheduler: Chore,
        on_drained: Callable[[], None],
        completer: Completer,
    ) -> None:
        self._worker = worker
        self._feeds = feeds
        self._intake = intake
        self._completer = completer
        self._upkeep = upkeep
        self._scheduler = scheduler
        self._on_drained = on_drained
        self._backoff = Backoff(0.01, 0.5)  # while it waits for the other processes

    def step(self, db: Connection) -> float:
        taken = self._intake.taken
        # In this order, the one in which a run passes through them.
        if any(feed.pool.held for feed in self._feeds) or not self._completer.is_empty:
            self._backoff.reset()
            return 0.02
        if self._has_work(db):
            for feed in self._feeds:
                feed.wake()
            return 0.05
        # The end of the last job may be what a callback, a child or a parked job was waiting for.
        self._upkeep.batches.hurry()
        for chore in (self._scheduler, *self._upkeep.chores):
            while chore.step(db) == 0:
                pass
        if not self._has_work(db) and self._intake.taken == taken:
            self._on_drained()
            return self._backoff.next()
        return 0.05

    def _has_work(self, db: Connection) -> bool:
        patterns = [lane.pattern for lane in self._feeds[0].lanes.all]
        return claims.has_work_due(db, self._worker, patterns)
