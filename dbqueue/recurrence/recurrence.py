"""A schedule's `when` and time zone, checked once and then asked for ticks."""

import unicodedata
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from dbqueue.errors import WrongType, WrongValue, suggestion
from dbqueue.recurrence.clock import nearest_tick
from dbqueue.recurrence.cron import Cron, read_cron
from dbqueue.recurrence.phrases import interval_text, read_phrase

MAX_LENGTH = 500
MAX_INTERVAL = timedelta(days=3660)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Recurrence:
    """`Recurrence(r.text, r.timezone)` has the same ticks as `r`."""

    def __init__(self, when: str | timedelta, timezone: str | tzinfo = "UTC") -> None:
        self._zone = _zone(timezone)
        self.timezone = self._zone.key
        self._rule: Cron | timedelta
        if isinstance(when, timedelta):
            self._rule = _checked_interval(when)
            self.text = interval_text(when)
        elif not isinstance(when, str):
            raise WrongType(
                f"A schedule is cron, a phrase or a timedelta, not {type(when).__name__}."
            )
        elif len(when) > MAX_LENGTH:
            raise WrongValue(f"A schedule has at most {MAX_LENGTH} characters.")
        else:
            self.text, self._rule = _read(when)

    def after(self, moment: datetime) -> datetime:
        """The first tick that is strictly later than `moment`, in UTC."""
        if isinstance(self._rule, timedelta):
            return self.latest(moment) + self._rule
        return nearest_tick(self._rule, self._zone, _minute(moment), forward=True)

    def latest(self, moment: datetime) -> datetime:
        """The last tick at or before `moment`, in UTC."""
        if isinstance(self._rule, timedelta):
            return _EPOCH + (_utc(moment) - _EPOCH) // self._rule * self._rule
        return nearest_tick(self._rule, self._zone, _minute(moment), forward=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recurrence) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"Recurrence({self.text!r}, {self.timezone!r})"


@lru_cache(maxsize=32_768)
def _read(when: str) -> tuple[str, Cron | timedelta]:
    text = _tidy(when)
    try:
        if text[:1].isalpha() or not text:
            rule = read_phrase(text)
            return text, _checked_interval(rule) if isinstance(rule, timedelta) else read_cron(rule)
        return text, read_cron(text)
    except WrongValue as problem:
        raise WrongValue(f"Cannot use the schedule {text!r}. {problem}") from None


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).replace("\ufeff", "").lower().split())


def _checked_interval(interval: timedelta) -> timedelta:
    if not timedelta(seconds=1) <= interval <= MAX_INTERVAL:
        raise WrongValue("An interval must be from 1 second to 10 years.")
    return interval


def _zone(timezone: str | tzinfo) -> ZoneInfo:
    name = "UTC" if timezone is UTC else getattr(timezone, "key", timezone)
    if not isinstance(name, str):
        raise WrongType("A time zone is a name such as 'Europe/Berlin', or a ZoneInfo of one.")
    spelling = _tidy(name[:100]).replace(" ", "_")
    if spelling == "utc":  # Spares the default a walk through the zone database.
        return ZoneInfo("UTC")
    zones = _zones()
    if spelling not in zones:
        cities = [zone for key, zone in sorted(zones.items()) if key.endswith(f"/{spelling}")]
        hint = suggestion(cities[0] if cities else spelling.title(), zones.values())
        hint = hint or " Use a name such as 'Europe/Berlin'."
        raise WrongValue(f"Unknown time zone {name[:100]!r}.{hint}")
    return _load_zone(zones[spelling])


# ZoneInfo itself keeps only eight unused zones, and reads a file for any other.
_load_zone = cache(ZoneInfo)


@cache
def _zones() -> dict[str, str]:
    # "localtime" is whatever zone a machine has, so workers would disagree.
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def _utc(moment: datetime) -> datetime:
    if moment.utcoffset() is None:
        raise WrongValue("The moment has no time zone. Use datetime.now(UTC).")
    return moment.astimezone(UTC)


def _minute(moment: datetime) -> datetime:
    """Cron ticks on the minute, so all moments within one share their answers."""
    return _utc(moment).replace(second=0, microsecond=0)
