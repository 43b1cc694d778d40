"""Durations and times: as programs pass them, as people type them, and as people read them."""

import re
from datetime import UTC, datetime, timedelta

from dbqueue.errors import WrongType, WrongValue

Duration = float | timedelta

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
LONGEST = 1000 * 365.25 * DAY
_LONGEST_TEXT = 100

_UNITS = {
    name: length
    for names, length in [
        ("us µs μs microsecond microseconds", 1e-6),
        ("ms msec msecs millisecond milliseconds", 1e-3),
        ("s sec secs second seconds", 1.0),
        ("m min mins minute minutes", MINUTE),
        ("h hr hrs hour hours", HOUR),
        ("d day days", DAY),
        ("w wk wks week weeks", 7 * DAY),
        ("y yr yrs year years", 365 * DAY),
    ]
    for name in names.split()
}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"
_PART = re.compile(rf"({_NUMBER}) ?([a-zµμ]+)")
_PARTS = re.compile(rf"{_PART.pattern}(?:,? (?:and )?{_PART.pattern}|{_PART.pattern})*")
# Before the T, an M means months, which have no fixed length.
_ISO = re.compile(rf"p((?:{_NUMBER}[ywd])*)(?:t((?:{_NUMBER}[hms])+))?")


def seconds(value: Duration, what: str) -> float:
    """The length of `value`, which errors call `what`."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, bool) or not isinstance(value, (int, float)):
        raise WrongType(
            f"{what} must be a number of seconds or a timedelta, not {type(value).__name__}."
        )
    if not 0 <= value <= LONGEST:  # NaN fails both comparisons
        raise WrongValue(f"{what} must be between 0 seconds and 1000 years.")
    return float(value)


def parse_duration(text: str) -> float:
    """The seconds in "30", "1.5s", "7 days", "1h30m" or "PT5M"."""
    clean = _tidy(text).lower()
    if re.fullmatch(_NUMBER, clean):
        return seconds(float(clean), repr(text))
    if iso := _ISO.fullmatch(clean):
        clean = "".join(iso.groups(""))
    parts = _PART.findall(clean)
    if not _PARTS.fullmatch(clean) or any(unit not in _UNITS for _, unit in parts):
        raise WrongValue(f"{text!r} is not a duration. Write it like 30s, 1.5h, 1h30m or '7 days'.")
    return seconds(sum(float(count) * _UNITS[unit] for count, unit in parts), repr(text))


def parse_time(text: str) -> datetime:
    """The instant, in UTC, of "now", "in 5m" or an ISO 8601 time with an offset."""
    clean = _tidy(text).upper()
    if clean == "NOW":
        return datetime.now(UTC)
    if clean.startswith("IN "):
        return datetime.now(UTC) + timedelta(seconds=parse_duration(_tidy(text)[3:]))
    clean = re.sub(r" ?(UTC|GMT|Z)$", "Z", clean)
    clean = re.sub(r" (?=[-+]\d)", "", clean)
    clean = re.sub(r"(?<=[ T])(?=\d:)", "0", clean)
    try:
        # Without this check, the offset in "2030-01-31+02:00" would be read as a time of day.
        if not re.match(r"[-\dW]{7,10}([ T]|$)", clean):
            raise ValueError
        time = datetime.fromisoformat(clean)
        if time.tzinfo is not None:
            return time.astimezone(UTC)
    except (ValueError, OverflowError):
        raise WrongValue(
            f"{text!r} is not a time. Write it like 2030-01-31T09:00Z, 'in 5m' or 'now'."
        ) from None
    raise WrongValue(
        f"{text!r} has no time zone. Write {time.isoformat()}Z for UTC, "
        "or end it with an offset such as +02:00."
    )


def describe(seconds: float) -> str:
    """A short, rounded form: "340 µs", "12 ms", "3.2 s", "5 min", "2 d"."""
    steps = [("µs", 1e-6, 1000), ("ms", 1e-3, 1000), ("s", 1, 60), ("min", MINUTE, 60)]
    for unit, length, limit in [*steps, ("h", HOUR, 24)]:
        count = _rounded(seconds / length)
        if abs(count) < limit:
            return f"{count:g} {unit}" if count else "0 s"
    return f"{_rounded(seconds / DAY):g} d"


def _rounded(count: float) -> float:
    return round(count, 1 if abs(count) < 10 else 0)


def _tidy(text: str) -> str:
    if len(text) > _LONGEST_TEXT:
        raise WrongValue(f"A duration or a time has at most {_LONGEST_TEXT} characters.")
    return " ".join(text.removeprefix("\ufeff").split())
