"""Schedules in words, turned into cron or an interval."""

import re
from datetime import timedelta
from decimal import Decimal

from dbqueue.errors import WrongValue, suggestion
from dbqueue.recurrence.cron import ALIASES, WEEKDAYS

_SECONDS = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_SHORT = {"s": "second", "sec": "second", "m": "minute", "min": "minute"}
_SHORT |= {"h": "hour", "hr": "hour", "d": "day", "w": "week"}
# One of these follows the calendar of the schedule's zone, as its alias does.
_CALENDAR = {unit: ALIASES[f"@{unit}ly"] for unit in ("hour", "week", "month", "year")}
_CALENDAR["day"] = ALIASES["@daily"]
_DAYS = {"day": "*", "weekday": "1-5", "weekend": "0,6"}
_DAYS |= {name: str(number) for number, name in enumerate(WEEKDAYS)}

_INTERVAL = re.compile(r"(\d+(?:\.\d+)?)? ?([a-z]+)", re.ASCII)
_TIME = re.compile(r"(\d\d?)(?:[:.](\d\d))? ?(?:([ap])\.? ?m)?", re.ASCII)
_DAYS_AND_TIME = re.compile(r"(\D+?),?(?: at (.+)| (\d.*|noon|midnight))?")
_AND = re.compile(r", ?and |, ?| and ")
_EXAMPLES = (
    "Write five-field cron, or a phrase such as 'every 15 minutes' or 'every monday at 9am'."
)


def read_phrase(text: str) -> str | timedelta:
    """Cron or an interval, from lower-case words with single spaces."""
    text = text.removesuffix(".")
    if f"@{text}" in ALIASES:
        return ALIASES[f"@{text}"]
    if text == "noon":
        return "0 12 * * *"
    first, _, rest = text.partition(" ")
    if first in ("every", "each"):
        return _every(rest) or _days_at_time(rest)
    if first == "daily":
        return _days_at_time(f"day {rest}".strip())
    if first.removesuffix("s") in _DAYS:
        return _days_at_time(text)
    raise WrongValue(_EXAMPLES)


def interval_text(interval: timedelta) -> str:
    """The phrase that `read_phrase` reads as this interval."""
    for unit in ("day", "hour", "minute", "second"):
        count, rest = divmod(interval, timedelta(seconds=_SECONDS[unit]))
        if not rest and count > 1:
            return f"every {count} {unit}s"
        if not rest and unit not in _CALENDAR:
            return f"every {unit}"
    return f"every {interval.total_seconds()} seconds"


def _every(words: str) -> str | timedelta | None:
    if not (match := _INTERVAL.fullmatch(words)):
        return None
    count = Decimal(match[1] or 1)
    unit = match[2] if match[2] in ("s", "ms") else match[2].removesuffix("s")
    unit = _SHORT.get(unit, unit)
    if count == 1 and unit in _CALENDAR:
        return _CALENDAR[unit]
    if unit in _SECONDS:
        seconds = count * _SECONDS[unit]
        if not 1 <= seconds < 10**12:
            raise WrongValue("An interval must be from 1 second to 10 years.")
        return timedelta(microseconds=int(seconds * 10**6))
    if unit in _CALENDAR:
        raise WrongValue(f"A {unit} has no fixed length. Write cron, such as '0 0 1 */3 *'.")
    if match[1]:
        raise WrongValue(f"There is no unit {match[2]!r}.{suggestion(unit, _SECONDS)}")
    return None


def _days_at_time(words: str) -> str:
    if not (match := _DAYS_AND_TIME.fullmatch(words)):
        raise WrongValue(_EXAMPLES)
    days = [_day(word) for word in _AND.split(match[1])]
    hour, minute = _time(match[2] or match[3] or "midnight")
    return f"{minute} {hour} * * {'*' if '*' in days else ','.join(days)}"


def _day(word: str) -> str:
    singular = word.removesuffix("s")
    for name, field in _DAYS.items():
        if name == singular or (
            name in WEEKDAYS and len(singular) > 2 and name.startswith(singular)
        ):
            return field
    hint = "" if word in _CALENDAR else suggestion(word, _DAYS)
    raise WrongValue(f"{word!r} is not a day.{hint or ' ' + _EXAMPLES}")


def _time(words: str) -> tuple[int, int]:
    if words in ("noon", "12 noon", "midday", "midnight", "12 midnight"):
        return (0 if "midnight" in words else 12), 0
    if match := _TIME.fullmatch(words):
        hour, minute, half = int(match[1]), int(match[2] or 0), match[3]
        if not half and not match[2] and 1 <= hour <= 12:
            raise WrongValue(f"Is that {hour}am or {hour}pm? Write one of them.")
        if minute < 60 and half and 1 <= hour <= 12:
            return hour % 12 + (12 if half == "p" else 0), minute
        if minute < 60 and not half and hour < 24:
            return hour, minute
    raise WrongValue(f"{words!r} is not a time of day. Write one time, such as 9:30pm or 21:30.")
