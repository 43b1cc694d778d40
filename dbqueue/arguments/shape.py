"""Looks inside values: what they hold, how deep they go, and whether two are the same."""

import sys
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from dbqueue.arguments.identity import Reference, is_mapped, key_mark
from dbqueue.errors import WrongType, WrongValue

MAX_DEPTH = 64
ATOMS: frozenset[type] = frozenset({str, int, bool, type(None)})
SCALARS: frozenset[type] = ATOMS | {float}


def attributes(value: Any) -> dict[str, Any] | None:
    """The state of a dataclass or a pydantic model, and None for anything else."""
    pydantic = sys.modules.get("pydantic.main")
    if pydantic and isinstance(value, pydantic.BaseModel):
        declared = {name: getattr(value, name, None) for name in type(value).model_fields}
        return declared | (value.model_extra or {}) | (value.__pydantic_private__ or {})
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    return None


def survey(value: Any, instances: dict[str, object] | None, depth: int = 0) -> None:
    """Collects mapped instances by their marks, and refuses what an encoder must never start on.

    `instances` is None where a mapped instance could not be loaded again.
    """
    parts: Collection[Any]
    if type(value) is dict:
        parts = [*value, *value.values()]
    elif type(value) is list:
        parts = value
    elif is_mapped(value):
        if instances is None:
            raise WrongType(
                f"holds the mapped instance {type(value).__name__}, which travels only as a job's"
                " argument, alone or in a list, tuple, set or dict. Use its key instead"
            )
        instances[key_mark(value)] = value
        return
    elif isinstance(value, list | tuple | set | frozenset | deque):
        parts = value
    elif isinstance(value, Mapping):
        parts = [*value, *value.values()]
    elif isinstance(value, Iterator):
        raise WrongType("holds an iterator, which can be read only once. Pass a list")
    elif (state := attributes(value)) is not None:
        parts, instances = state.values(), None
    else:
        return
    if depth >= MAX_DEPTH:
        raise WrongValue(f"is nested more than {MAX_DEPTH} levels deep, or contains itself")
    for part in parts:
        if type(part) not in SCALARS:
            survey(part, instances, depth + 1)


def instant(moment: datetime) -> timedelta:
    """Orders aware datetimes. `==` fails across zones in the hour that a clock change repeats."""
    return moment.replace(tzinfo=None) - datetime.min - (moment.utcoffset() or timedelta())


def same(sent: Any, got: Any) -> bool:
    """Whether `got` is equal to `sent` and of the same type, at every level."""
    kind = type(sent)
    if kind is not type(got):
        if type(got) is Reference:
            return got.model is kind and got.key == key_mark(sent)
        return kind is int and type(got) is float and sent == got
    if kind in SCALARS:
        return bool(sent == got or (sent != sent and got != got))
    if isinstance(sent, list | tuple | deque):
        return len(sent) == len(got) and all(map(same, sent, got))
    if isinstance(sent, dict):
        if len(sent) != len(got):
            return False
        if all(map(same, sent, got)):
            return all(map(same, sent.values(), got.values()))
        return same(set(sent), set(got)) and all(same(v, got.get(k)) for k, v in sent.items())
    if isinstance(sent, set | frozenset):
        twins = {_twin(member): member for member in got}
        return len(sent) == len(got) and all(same(m, twins.get(_twin(m), twins)) for m in sent)
    if isinstance(sent, datetime):
        naive = sent.utcoffset() is None
        return naive == (got.utcoffset() is None) and instant(sent) == instant(got)
    if isinstance(sent, Decimal):
        return bool(sent.as_tuple() == got.as_tuple())
    if (state := attributes(sent)) is not None:
        return same(state, attributes(got))
    return bool(sent == got)


def _twin(member: Any) -> Any:
    """What a set's member has in common with its copy."""
    if type(member) is Reference:
        return member.key
    return key_mark(member) if is_mapped(member) else member
