"""Turns the wall-clock times of a cron rule into instants, across clock changes."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from dbqueue.recurrence.cron import Cron

_DAY = timedelta(days=1)


@lru_cache(maxsize=32_768)
def nearest_tick(cron: Cron, zone: ZoneInfo, moment: datetime, *, forward: bool) -> datetime:
    """The first tick after `moment`, or else the last at or before it.

    Near a clock change, wall times and instants are not in the same order. So the search starts
    at the first wall time that could hold the answer, and ends past the last that could beat it.
    """
    first, last = (min, max) if forward else (max, min)
    best: datetime | None = None
    for wall in cron.times(first(_wall_times(moment, zone)), forward):
        if best and last(wall, *_wall_times(best, zone)) not in _wall_times(best, zone):
            break
        for tick in _instants(wall, zone, cron.frequent):
            if (tick > moment) == forward:
                best = first(best or tick, tick)
    assert best
    return best


@lru_cache(maxsize=4096)
def _wall_times(moment: datetime, zone: ZoneInfo) -> tuple[datetime, ...]:
    """What the clock shows at `moment`, by the offsets of the day before and the day after."""
    return tuple(
        (moment + shift).astimezone(zone).replace(tzinfo=None) - shift for shift in (-_DAY, _DAY)
    )


def _instants(wall: datetime, zone: ZoneInfo, frequent: bool) -> list[datetime]:
    """A time that the clock skips fires as late as the clock jumped: 02:30 becomes 03:30.

    A time that it repeats fires the first time, and the second too if the rule is frequent.
    """
    tick = wall.replace(tzinfo=zone).astimezone(UTC)
    if frequent and (again := wall.replace(tzinfo=zone, fold=1).astimezone(UTC)) > tick:
        return [tick, again]
    return [tick]
