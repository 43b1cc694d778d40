"""The kinds of value that settings take. Each type carries the function that reads it.

pydantic could do this, but would add 11 MB to every worker's supervisor.
"""

import re
from collections.abc import Callable
from typing import Annotated, Any

from dbqueue.durations import parse_duration, seconds
from dbqueue.errors import WrongValue

_YES = ("true", "yes", "on", "1")
_NO = ("false", "no", "off", "0")


def _secret(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise WrongValue("It must be text, and not empty.")
    return value


def _text(value: object) -> str:
    return _secret(value).strip()


def _queues(value: object) -> str:
    return _text(",".join(map(_text, value)) if isinstance(value, list | tuple) else value)


def _one_of(*choices: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        word = str(value).strip().lower()
        if word not in choices:
            raise WrongValue(f"It must be one of: {', '.join(choices)}.")
        return word

    return read


def _log_level(value: object) -> str:
    word = "warning" if str(value).strip().lower() == "warn" else value
    return _one_of("debug", "info", "warning", "error", "critical")(word)


def _switch(value: object) -> bool:
    return _one_of(*_YES, *_NO)(value) in _YES


def _whole(least: int, most: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        match = re.fullmatch(r"([-+]?\d{1,20})(\.0)?", str(value).strip().replace("_", ""))
        if match is None or not least <= int(match[1]) <= most:
            raise WrongValue(f"It must be a whole number from {least} to {most}.")
        return int(match[1])

    return read


def _duration(value: Any) -> float:
    return parse_duration(value) if isinstance(value, str) else seconds(value, "It")


def _interval(value: object) -> float:
    if length := _duration(value):
        return length
    raise WrongValue("It must be greater than 0.")


def _size(value: object) -> int:
    """Bytes, from "512MB", "2GiB", Kubernetes' "512Mi", or a bare number of megabytes."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)\s*(?:([kmgt])(i?)b?)?", str(value).strip().lower())
    if match is None or not float(match[1]):
        raise WrongValue("Write a size like 512MB or 2GiB.")
    power = " kmgt".index(match[2] or "m")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def _arguments(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise WrongValue("It must be a table of names and values, like {user_id = 7}.")
    return value


Text = Annotated[str, _text]
Secret = Annotated[str, _secret]
Queues = Annotated[str, _queues]
LogLevel = Annotated[str, _log_level]
LogFormat = Annotated[str, _one_of("text", "json")]
CatchUp = Annotated[str, _one_of("latest", "all", "none")]
Switch = Annotated[bool, _switch]
Count = Annotated[int, _whole(1, 100_000)]
Total = Annotated[int, _whole(1, 10**15)]
Port = Annotated[int, _whole(0, 65535)]
Priority = Annotated[int, _whole(-(2**31), 2**31 - 1)]
Seconds = Annotated[float, _duration]
Interval = Annotated[float, _interval]
Size = Annotated[int, _size]
Arguments = Annotated[dict[str, Any], _arguments]


def read_as(kind: Any, value: object) -> Any:
    """Converts `value` to one of the types above, which may be written `kind | None`."""
    if not hasattr(kind, "__metadata__"):
        kind = kind.__args__[0]
    return kind.__metadata__[0](value)
