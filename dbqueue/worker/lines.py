"""Readying the jobs that are parked under a limit, as room comes free."""

from collections import Counter, deque
from collections.abc import Callable
from time import monotonic
from typing import TypeVar

from dbqueue.running.run import RETURNED, Run
from dbqueue.store import limits
from dbqueue.store.connection import Connection
from dbqueue.worker.loop import Chore

T = TypeVar("T")

KEYS_A_SWEEP = 250
INTERVAL = 1.0
MOST_SLACK = 2.0


class Lines(Chore):
    """A job's end only hurries what the sweep would do anyway."""

    def __init__(self, on_ready: Callable[[], None]) -> None:
        # Added to rates' windows while this worker is too slow, or too far away, to start in time.
        self.slack = 0.0
        self._on_ready = on_ready
        self._vacated: deque[str] = deque()
        self._unstarted: deque[Run] = deque()
        self._sweep_at = 0.0

    def vacate(self, key: str) -> None:
        """A job has left that key's line, or its slot."""
        self._vacated.append(key)
        self.wake()

    def expect(self, seconds: float) -> None:
        """A start will leave its rate's window then."""
        self._sweep_at = min(self._sweep_at, monotonic() + seconds)
        self.wake_within(seconds)

    def follow_up(self, run: Run) -> None:
        if key := run.extras.get("concurrency_key"):
            self.vacate(key)
        if _never_started(run):
            self._unstarted.append(run)
            self.vacate(run.extras["rate_key"])

    def step(self, db: Connection) -> float:
        keys = drain(self._vacated)
        if runs := drain(self._unstarted):
            self._refund(db, runs)
        if keys:
            self._advance(db, keys)
        if monotonic() >= self._sweep_at:
            self._sweep_at = monotonic() + INTERVAL
            self._advance(db, None)
        return self._sweep_at - monotonic()

    def _refund(self, db: Connection, runs: list[Run]) -> None:
        if any(run.began is not None for run in runs):
            self.slack = min(2 * self.slack + 0.01, MOST_SLACK)
        starts = Counter(
            (run.extras["rate_key"], run.claim.at + run.declaration.rate.window)
            for run in runs
            if run.declaration and run.declaration.rate
        )
        for (key, expiry), count in starts.items():
            limits.refund_starts(db, key, expiry, count)

    def _advance(self, db: Connection, keys: list[str] | None) -> None:
        began = monotonic()
        readied, next_in = limits.advance_lines(db, keys, KEYS_A_SWEEP)
        if readied:
            self._on_ready()
        if next_in is not None:
            # However many keys are due, sweeping takes only a share of the time.
            now = monotonic()
            rest = 3 * (now - began) if next_in <= 0 else 0
            self._sweep_at = min(self._sweep_at, now + max(next_in, 0.003, rest))


def _never_started(run: Run) -> bool:
    """Whether a rate has counted a run that was handed back before its code was called."""
    if run.start_by is None or run.outcome != RETURNED:
        return False
    return run.began is None or run.began > run.start_by


def drain(items: deque[T]) -> list[T]:
    """Take what other threads have appended so far, each item once."""
    return list({items.popleft() for _ in range(len(items))})
