"""The stored form of a value whose type no hint gives: `{"$date": "2030-01-31"}`."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from math import isfinite
from pathlib import Path
from typing import Any
from uuid import UUID

from pydantic_core import to_jsonable_python

from dbqueue.arguments.identity import Reference, find_model, is_mapped, is_reference, refer_to
from dbqueue.arguments.shape import ATOMS, SCALARS, attributes
from dbqueue.errors import WrongType

# For each type: its tag, its writer and its reader.
_LEAVES: dict[type, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    datetime: ("$datetime", datetime.isoformat, datetime.fromisoformat),
    date: ("$date", date.isoformat, date.fromisoformat),
    time: ("$time", time.isoformat, time.fromisoformat),
    timedelta: (
        "$timedelta",
        lambda t: [t.days, t.seconds, t.microseconds],
        lambda t: timedelta(*t),
    ),
    Decimal: ("$decimal", str, lambda number: Decimal(str(number))),
    UUID: ("$uuid", str, UUID),
    bytes: ("$bytes", lambda data: urlsafe_b64encode(data).decode(), urlsafe_b64decode),
    float: ("$float", repr, float),
    type(Path()): ("$path", str, Path),
}
_GROUPS: dict[type, str] = {tuple: "$tuple", set: "$set", frozenset: "$frozenset"}
_READ_LEAF = {name: read for name, _, read in _LEAVES.values()}
_READ_GROUP = {name: kind for kind, name in _GROUPS.items()} | {"$dict": dict}


class NeedsHint(WrongType):
    """The value's type has no tag."""


def tag(value: Any) -> Any:
    """Plain JSON data from which `untag` makes the value again."""
    kind = type(value)
    if kind in ATOMS or (kind is float and isfinite(value)):
        return value
    if kind is list:
        return [item if type(item) in ATOMS else tag(item) for item in value]
    if kind is dict:
        if all(type(key) is str for key in value) and not _looks_tagged(value):
            return {key: item if type(item) in ATOMS else tag(item) for key, item in value.items()}
        return {"$dict": [[tag(key), tag(item)] for key, item in value.items()]}
    if kind in _LEAVES:
        name, write, _ = _LEAVES[kind]
        return {name: write(value)}
    if kind in _GROUPS:
        return {_GROUPS[kind]: [tag(item) for item in value]}
    if is_mapped(value):
        return refer_to(value)
    raise NeedsHint(kind.__qualname__)


def untag(stored: Any, references: list[Reference]) -> Any:
    """The value that `stored` describes. Each model in it is also added to `references`."""
    if type(stored) is list:
        return [item if type(item) in SCALARS else untag(item, references) for item in stored]
    if type(stored) is not dict:
        return stored
    if not _looks_tagged(stored):
        return {k: v if type(v) in SCALARS else untag(v, references) for k, v in stored.items()}
    if is_reference(stored):
        references.append(Reference(find_model(stored["$model"]), stored["key"]))
        return references[-1]
    [(name, content)] = stored.items()
    try:
        if name in _READ_LEAF:
            return _READ_LEAF[name](content)
        return _READ_GROUP[name](untag(content, references))
    except (TypeError, ValueError, ArithmeticError, AttributeError):
        raise WrongType(f"has a malformed {name}") from None


def plain(value: Any) -> Any:
    """Plain JSON data as a person would write it, for a reader that has a type hint."""
    if type(value) in ATOMS:
        return value
    if is_mapped(value):
        return refer_to(value)
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        if _looks_tagged(value):
            return tag(value)
        keys = to_jsonable_python(dict.fromkeys(value), bytes_mode="base64")
        return dict(zip(keys, map(plain, value.values()), strict=True))
    if isinstance(value, float) and not isfinite(value):
        return tag(float(value))
    if _hides_a_secret(value):
        raise NeedsHint(type(value).__qualname__)
    return to_jsonable_python(
        value, bytes_mode="base64", inf_nan_mode="strings", by_alias=False, round_trip=True
    )


def _hides_a_secret(value: Any) -> bool:
    """pydantic would write asterisks for it."""
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_hides_a_secret, value))
    if state := value if isinstance(value, dict) else attributes(value):
        return any(map(_hides_a_secret, state.values()))
    return hasattr(value, "get_secret_value")


def _looks_tagged(data: dict[Any, Any]) -> bool:
    if len(data) == 1:
        [name] = data
        return name in _READ_LEAF or name in _READ_GROUP
    return is_reference(data)
