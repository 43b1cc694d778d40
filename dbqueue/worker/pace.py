"""How many jobs to claim beyond the free slots: a few milliseconds of work, and no more."""

from time import monotonic

from dbqueue.worker.pools import Pool

MOST_AHEAD = 2000
_MEMORY = 0.01  # seconds over which the rate is smoothed


class Pace:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.round_trip = 0.0  # of the last claim
        self._rate = 0.0
        self._sampled_at = monotonic()
        self._held = 0

    def ahead(self) -> int:
        now, held = monotonic(), len(self._pool.held)
        ended = max(self._held - held, 0)
        self._rate = (self._rate * _MEMORY + ended) / (_MEMORY + now - self._sampled_at)
        self._sampled_at, self._held = now, held
        # The rate misleads when slow jobs end together, and the duration when jobs share the GIL.
        rate = min(self._rate, self._pool.size / max(self._pool.duration, 1e-9))
        horizon = min(0.005 + 3 * self.round_trip, 0.04)
        return min(int(rate * horizon), MOST_AHEAD)

    def submitted(self, count: int) -> None:
        self._held += count

    def overshot(self) -> None:
        """Jobs have turned slow, and none of them has ended yet to show it."""
        self._rate = 0
        self._held = 0
        self._pool.duration = max(self._pool.duration, 0.1)
