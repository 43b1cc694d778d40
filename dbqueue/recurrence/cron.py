"""Five-field cron, as wall-clock times. croniter does the calendar, and sees only checked days."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache

from dbqueue.errors import WrongValue, suggestion

WEEKDAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_DAY = timedelta(days=1)
_ITEM = re.compile(r"(?:\*|(\w+)(?:-(\w+))?)(?:/(\d{1,4}))?", re.ASCII)
_NTH_WEEKDAY = re.compile(r"(\w+)#([1-5])|l([0-7])", re.ASCII)


@dataclass(frozen=True, eq=False)
class Cron:
    minutes: tuple[int, ...]  # Since midnight, in order.
    days: tuple[str, ...]  # Cron's last three fields. A day fires if it matches any of these.
    frequent: bool  # It means "every so often", not "at this time of day".

    def times(self, start: datetime, forward: bool) -> Iterator[datetime]:
        """The wall-clock times from `start` on, itself included, in either direction."""
        midnight = datetime(start.year, start.month, start.day)
        day = _nearest_day(self.days, midnight, forward)
        minutes = self.minutes
        if day == midnight:
            now = start.hour * 60 + start.minute
            cut = bisect_left(minutes, now) if forward else bisect_right(minutes, now)
            minutes = minutes[cut:] if forward else minutes[:cut]
        while day:
            for minute in minutes if forward else reversed(minutes):
                yield day + timedelta(minutes=minute)
            day = _nearest_day(self.days, day + _DAY if forward else day - _DAY, forward)
            minutes = self.minutes


@dataclass(frozen=True)
class _Field:
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()

    def values(self, items: str) -> list[int]:
        return sorted({value for item in items.split(",") for value in self._item(item)})

    def number(self, word: str) -> int:
        for value, name in enumerate(self.names, self.low):
            if len(word) >= 3 and name.startswith(word):
                return value
        if not (word.isdigit() and self.low <= int(word) <= self.high):
            raise WrongValue(f"The {self.name} goes from {self.low} to {self.high}, not {word!r}.")
        return int(word)

    def _item(self, item: str) -> list[int]:
        if not (match := _ITEM.fullmatch(item)):
            raise WrongValue(f"The {self.name} {item!r} is not like 5, 1-5, 1,3,5, * or */5.")
        start, end, every = match.groups()
        # Sunday is both 0 and 7, but comes round only once.
        top = 6 if self.names == WEEKDAYS else self.high
        first = self.number(start) if start else self.low
        last = self.number(end) if end else max(top, first) if every or not start else first
        step = int(every or 1)
        if end and first == last:
            raise WrongValue(f"Crons disagree on the {self.name} {item!r}. Write {start!r}.")
        if not 1 <= step <= top - self.low + 1:
            raise WrongValue(
                f"The {self.name} has no step of {step}: cron counts anew after {top}."
                " For an interval, write a phrase such as 'every 90 minutes'."
            )
        if first <= last:
            return list(range(first, last + 1, step))
        if step > 1:
            raise WrongValue(f"Crons disagree on the {self.name} {item!r}. List its values.")
        return [*range(first, top + 1), *range(self.low, last + 1)]


_MINUTE = _Field("minute", 0, 59)
_HOUR = _Field("hour", 0, 23)
_DATE = _Field("day of the month", 1, 31)
_MONTH = _Field("month", 1, 12, _MONTHS)
_WEEKDAY = _Field("day of the week", 0, 7, WEEKDAYS)


def read_cron(text: str) -> Cron:
    """Reads lower-case cron or an alias."""
    if text.startswith("@") and text not in ALIASES:
        hint = suggestion(text, ALIASES) or f" There are {', '.join(ALIASES)}."
        raise WrongValue(f"There is no such alias.{hint}")
    fields = re.sub(" ?, ?", ",", ALIASES.get(text, text)).split()
    if len(fields) != 5:
        raise WrongValue(
            f"Cron has five fields (minute, hour, day, month, weekday), not {len(fields)}."
            " Or write a phrase, such as 'every 5 seconds' or 'every day at 9am'."
        )
    minute, hour, date, month, weekday = fields
    minutes, hours = _MINUTE.values(minute), _HOUR.values(hour)
    return Cron(
        minutes=tuple([h * 60 + m for h in hours for m in minutes]),
        days=_days(date.replace("?", "*"), month, weekday.replace("?", "*")),
        frequent=len(hours) == 24 or (minute.startswith("*") and len(minutes) > 1),
    )


@lru_cache(maxsize=4096)
def _days(date: str, month: str, weekday: str) -> tuple[str, ...]:
    """Cron fires on a day that matches either of its day fields, when both are given."""
    date, weekday = ("*" if field == "*/1" else field for field in (date, weekday))
    if "*" not in (date, weekday) and "*" in date + weekday:
        raise WrongValue(
            "Crons disagree on a step in one day field beside a value in the other. List the days."
        )
    months = _listed(_MONTH.values(month))
    days = []
    if date != "*" or weekday == "*":
        for item in date.split(","):
            dates = "l" if item == "l" else _listed(_DATE.values(item))
            days.append(f"{dates} {months} *")
    if weekday != "*":
        days += [f"* {months} {_weekdays(item)}" for item in weekday.split(",")]
    firing = tuple(day for day in days if _search(day, datetime(2000, 1, 1), True))
    if not firing:
        raise WrongValue("It can never fire: that month has no such day.")
    return firing


def _weekdays(item: str) -> str:
    if match := _NTH_WEEKDAY.fullmatch(item):
        day, nth, last = match.groups()
        return f"l{int(last) % 7}" if last else f"{_WEEKDAY.number(day) % 7}#{nth}"
    return _listed(sorted({day % 7 for day in _WEEKDAY.values(item)}))


def _listed(values: list[int]) -> str:
    return ",".join(map(str, values))


@lru_cache(maxsize=32_768)
def _nearest_day(days: tuple[str, ...], start: datetime, forward: bool) -> datetime | None:
    found = filter(None, (_search(day, start, forward) for day in days))
    return (min if forward else max)(found, default=None)


@lru_cache(maxsize=32_768)
def _search(day: str, start: datetime, forward: bool) -> datetime | None:
    """The nearest midnight that matches, `start` included."""
    from croniter import CroniterBadDateError, croniter

    noon = timedelta(hours=12)
    calendar = croniter(f"0 0 {day}", start - noon if forward else start + noon)
    try:
        found: datetime = calendar.get_next(datetime) if forward else calendar.get_prev(datetime)
    except CroniterBadDateError:
        return None
    return found
