"""Values that belong to no function's signature."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json

from dbqueue.arguments.identity import Reference
from dbqueue.arguments.models import WithModels
from dbqueue.arguments.slot import Slot, parse
from dbqueue.arguments.tags import plain
from dbqueue.errors import WrongType


def pack_value(value: Any, hint: Any = Any, what: str = "The value") -> str:
    """JSON that `unpack_value` reads back equal and of the same type. `what` names it in errors."""
    return _slot(hint, what).write(value)


def unpack_value(text: str, hint: Any = Any, what: str = "The value") -> Any:
    return read_alone(_slot(hint, what), text)


def read_alone(slot: Slot, text: str) -> Any:
    """Reads a value that has no session to load a model in."""
    references: list[Reference] = []
    value = slot.read(parse(text, slot.what), references)
    if references:
        raise WrongType(f"{slot.what} names a model, which only a job's argument can.")
    return value


def pack_untyped(values: Mapping[str, Any], job_name: str) -> str | WithModels:
    """Arguments for a job that is not imported, written as its type hints would read them."""
    if not isinstance(values, Mapping) or not all(type(name) is str for name in values):
        raise WrongType(f"{job_name}: the arguments must be a dict keyed by parameter name.")
    instances: dict[str, object] = {}
    texts = []
    for name, value in values.items():
        slot = Slot(Any, f"{job_name}: the argument {name!r}")
        slot.survey(value, instances)
        try:
            text = to_json(plain(value))
            from_json(text, allow_inf_nan=False)
            texts.append((name, text.decode()))
            continue
        except (TypeError, ValueError):
            pass  # The tagged form either serves, or has the better error.
        texts.append((name, slot.write(value, instances)))
    return assemble(texts, instances)


def assemble(texts: Iterable[tuple[str, str]], instances: dict[str, object]) -> str | WithModels:
    """One JSON object from names and the JSON of their values."""
    members = ",".join([f"{to_json(name).decode()}:{text}" for name, text in texts])
    return WithModels(f"{{{members}}}", instances) if instances else f"{{{members}}}"


def _slot(hint: Any, what: str) -> Slot:
    # The spelling is in the key because `int | str` and `str | int` are equal, yet read apart.
    try:
        return _cached_slot(hint, repr(hint), what)
    except TypeError:  # Annotated metadata need not be hashable.
        return Slot(hint, what)


@lru_cache(maxsize=512)
def _cached_slot(hint: Any, spelling: str, what: str) -> Slot:
    return Slot(hint, what)
