"""A mapped instance's primary key: read with no SQL, written as JSON, and read back."""

from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from pydantic_core import to_json
from sqlalchemy import ClauseElement, inspect

from dbqueue.arguments.identity import Reference
from dbqueue.arguments.shape import instant
from dbqueue.arguments.slot import Slot
from dbqueue.arguments.tags import plain
from dbqueue.errors import WrongType, WrongValue

Key = tuple[Any, ...]


def has_key(instance: object) -> bool:
    """Whether the instance has its primary key yet."""
    return _key_or_none(instance) is not None


def about(instance: object) -> str:
    """Names an instance's row, as in `orders:5`. A subclass and its base give the same name."""
    if isinstance(instance, Reference):
        model, key = instance.model, read_key(instance)
    else:
        model, key = type(instance), _key(instance)
    table = mapper_of(model).primary_key[0].table
    parts = ",".join(to_json(_comparable(part)).decode() for part in key)
    return f"{getattr(table, 'fullname', table.description)}:{parts}"


def write_key(instance: object) -> str:
    """The key as JSON: one value, or a list for a composite key."""
    slots = _slots(mapper_of(type(instance)))
    parts = [
        # A key set by hand may be in a form that the database converts, such as a UUID's text.
        slot.write(slot.read(part, []) if type(part) in (str, int) else part)
        for slot, part in zip(slots, _key(instance), strict=True)
    ]
    return parts[0] if len(parts) == 1 else f"[{','.join(parts)}]"


def read_key(reference: Reference) -> Key:
    slots = _slots(mapper_of(reference.model))
    parts = [reference.key] if len(slots) == 1 else reference.key
    if type(parts) is not list or len(parts) != len(slots):
        raise WrongType(
            f"The key of {reference.model.__name__} must be a list of {len(slots)} values."
        )
    return tuple(slot.read(part, []) for slot, part in zip(slots, parts, strict=True))


def mapper_of(model: type) -> Any:
    mapper: Any = inspect(model, raiseerr=False)
    if mapper is None:
        raise WrongType(f"Expected an instance of a mapped class, not {model.__qualname__}.")
    return mapper


def _key(instance: object) -> Key:
    key = _key_or_none(instance)
    if key is None:
        raise WrongValue(
            f"This {type(instance).__name__} has no primary key yet. Add it to a session and flush."
        )
    return key


def _key_or_none(instance: object) -> Key | None:
    mapper = mapper_of(type(instance))
    state: Any = inspect(instance)
    # Inside a flush only the attributes have the key; once expired, only the identity has it.
    identity = state.identity or [None] * len(mapper.primary_key)
    key = tuple(
        state.dict.get(mapper.get_property_by_column(column).key, known)
        for column, known in zip(mapper.primary_key, identity, strict=True)
    )
    return None if any(part is None or isinstance(part, ClauseElement) for part in key) else key


def _comparable(part: Any) -> Any:
    """One spelling for keys that the database holds equal."""
    if isinstance(part, datetime):
        return (datetime.min + instant(part)).isoformat()
    if isinstance(part, Decimal):
        digits = f"{part:f}"
        return int(part) if part == int(part) else digits.rstrip("0")
    return plain(part)


@lru_cache(maxsize=1024)
def _slots(mapper: Any) -> list[Slot]:
    what = f"The key of {mapper.class_.__name__}"
    return [Slot(_python_type(column), what) for column in mapper.primary_key]


def _python_type(column: Any) -> Any:
    try:
        kind = column.type.python_type
    except NotImplementedError:
        return Any
    return Any if kind is object else kind
