"""Making waiting jobs ready. Every worker does this, in small chunks, and none is the leader."""

from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic

from dbqueue.running.run import Run
from dbqueue.store import claims, workflows
from dbqueue.store.connection import Connection
from dbqueue.worker.lines import Lines, drain
from dbqueue.worker.loop import Backoff, Chore

CHUNK = 1000
INTERVAL = 1.0


class Readier(Chore):
    def __init__(self, on_ready: Callable[[], None]) -> None:
        self._on_ready = on_ready
        self._backoff = Backoff(0.02, INTERVAL)

    def hurry(self) -> None:
        self._backoff.reset()
        self.wake()


class Promoter(Readier):
    """Jobs whose time has come."""

    def step(self, db: Connection) -> float:
        promoted, next_in = claims.promote_due_jobs(db, CHUNK)
        if promoted:
            self._on_ready()
        if promoted == CHUNK:
            return 0
        return min(self._backoff.next(), INTERVAL if next_in is None else max(next_in, 0.002))


class Dependencies(Readier):
    """Jobs that wait for their parents. It also tells waiters of the jobs that ended."""

    def __init__(self, on_ready: Callable[[], None]) -> None:
        super().__init__(on_ready)
        self.ended: deque[int] = deque()

    def step(self, db: Connection) -> float:
        if ids := drain(self.ended):
            workflows.announce_ends(db, ids)
        readied, more = workflows.resolve_dependencies(db, CHUNK)
        if readied:
            self._on_ready()
        return 0 if more else self._backoff.next()


class Batches(Readier):
    """The callbacks of batches. A member's end only hurries what the sweep would do anyway."""

    def __init__(self, on_ready: Callable[[], None]) -> None:
        super().__init__(on_ready)
        self.touched: deque[int] = deque()
        self._sweep_at = 0.0
        self._swept_to = 0

    def hurry(self) -> None:
        self._sweep_at = 0
        self.wake()

    def step(self, db: Connection) -> float:
        began = monotonic()
        ids = drain(self.touched)
        if began >= self._sweep_at:
            page = workflows.open_batches(db, self._swept_to, CHUNK)
            self._swept_to = page[-1] if len(page) == CHUNK else 0
            self._sweep_at = began + INTERVAL
            ids += page
        if ids and workflows.settle_batches(db, ids):
            self._on_ready()
        return self._sweep_at - monotonic()


class Upkeep:
    def __init__(self, on_ready: Callable[[], None]) -> None:
        self.promoter = Promoter(on_ready)
        self.lines = Lines(on_ready)
        self.dependencies = Dependencies(on_ready)
        self.batches = Batches(self.dependencies.wake)
        self.chores = [self.promoter, self.lines, self.batches, self.dependencies]
        self._on_ready = on_ready

    def follow_up(self, runs: Sequence[Run]) -> None:
        """Hurry whatever was waiting for these runs."""
        followed = None
        for run in runs:
            if run.watched:
                self.dependencies.ended.append(run.id)
                self.dependencies.wake()
            if run.outcome is not None:  # behind a pooler, no notification tells us
                if run.state == "ready":
                    self._on_ready()
                elif run.state == "scheduled":
                    self.promoter.wake_within(run.outcome.wait or 0)
            if run.extras and run.extras is not followed:  # plain members of a batch share theirs
                followed = run.extras
                self._follow_up_on_extras(run)

    def _follow_up_on_extras(self, run: Run) -> None:
        self.lines.follow_up(run)
        if batch := run.extras.get("batch_id"):
            self.batches.touched.append(batch)
            self.batches.wake_within(0.005)
