"""Skipping the dead index entries at the head of a queue, which an old snapshot lets pile up."""

import math
from time import monotonic

from dbqueue.store.claiming import Claimed, Place, Stretch

SLOW = 0.001
PROBE = 10  # so few rows that the time of their claim is the time of the scan
PRIORITIES_KEPT = 4
# An empty stretch is next read from this long ago, for transactions that had yet to commit.
LOOK_BACK = 0.5


class Cursor:
    """Remembers how far each recent priority has been claimed.

    A job that sorts before its priority's place waits for the next scan from the head. So places
    are used only while such scans are slow, and those still get a fixed share of the time.
    """

    def __init__(self) -> None:
        self._places: dict[int, Place] = {}  # the least recently used first
        self._until = 0.0
        self._next_probe = 0.0
        self._last_scan = 0.0

    def plan(self, limit: int) -> tuple[list[Stretch | None], int]:
        """Where to look, in order, and for how many jobs. None stands for the head."""
        now = monotonic()
        if now < self._until:
            *earlier, last = sorted(self._places.values())
            return [*(Stretch(place, True) for place in earlier), Stretch(last, False)], limit
        return [None], min(limit, PROBE) if now >= self._next_probe else limit

    def learn(self, stretch: Stretch | None, claimed: Claimed, ran_dry: bool) -> None:
        places, rows = self._places, claimed.rows
        for row in rows[:1] + rows[-1:]:
            places.pop(row[0], None)
            places[row[0]] = row[:3]
        while len(places) > PRIORITIES_KEPT:
            del places[next(iter(places))]
        # The scan has left nothing in the priorities that it read to their ends.
        first = stretch.after[0] if stretch else -math.inf
        if not ran_dry:
            beyond = rows[-1][0]
        else:
            beyond = first + 1 if stretch and stretch.one_priority else math.inf
        seen_at = claimed.at - claimed.seconds  # a slow scan misses what commits while it runs
        for priority in places:
            if first <= priority < beyond:
                places[priority] = (priority, seen_at - LOOK_BACK, 0)
        if stretch is None and len(rows) <= PROBE:
            self._time_head(claimed.seconds)

    def pause(self) -> float:
        """The seconds until the next scan from the head. Only that can prove a lane empty."""
        return self._until - monotonic() if self._until else math.inf

    def _time_head(self, seconds: float) -> None:
        scan = min(seconds, self._last_scan)  # once may be chance
        self._last_scan = seconds
        now = monotonic()
        self._until = now + 20 * scan if scan > SLOW and self._places else 0
        self._next_probe = 0 if seconds > SLOW else now + 0.05
