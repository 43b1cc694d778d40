"""Names mapped classes, and finds them again without importing anything."""

import os
import sys
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import inspect

from dbqueue.errors import UnknownJob, WrongType, WrongValue

# Stands in the text for a key that may not exist yet. It is random, so no argument contains it.
KEY_MARK = os.urandom(12).hex()

_known: WeakValueDictionary[str, type] = WeakValueDictionary()


@dataclass(eq=False, slots=True)
class Reference:
    """A model argument that is not loaded yet. `key` is still as the JSON had it."""

    model: type
    key: Any


def is_model(cls: type) -> bool:
    return inspect(cls, raiseerr=False) is not None


def is_mapped(value: object) -> bool:
    """Whether `value` is an instance of a mapped class."""
    return hasattr(type(value), "_sa_class_manager")


def key_mark(instance: object) -> str:
    return f"{KEY_MARK}{id(instance)}"


def refer_to(instance: object) -> dict[str, str]:
    """The stored form of an instance, with a mark where its key will be."""
    name = model_name(type(instance))
    _known[name] = type(instance)
    return {"$model": name, "key": key_mark(instance)}


def is_reference(stored: object) -> bool:
    return type(stored) is dict and len(stored) == 2 and "$model" in stored and "key" in stored


def model_name(model: type) -> str:
    module = model.__module__
    if module in ("__main__", "__mp_main__"):
        # A worker imports under its real name what the enqueuer runs as a script.
        script = sys.modules[module]
        spec = getattr(script, "__spec__", None)
        module = spec.name if spec else PurePath(getattr(script, "__file__", module)).stem
    return f"{module}.{model.__qualname__}"


def imported_models() -> list[type]:
    from sqlalchemy.orm.mapper import _all_registries

    return [mapper.class_ for registry in _all_registries() for mapper in registry.mappers]


def find_model(name: object, hint: type = object) -> type:
    """The imported, mapped class of that name, which has to be a `hint`."""
    if not isinstance(name, str):
        raise WrongType("a model's name must be a string")
    if (known := _known.get(name)) and issubclass(known, hint):
        return known
    models = imported_models()
    named = [model for model in models if model_name(model) == name]
    if not named and hint is not object:
        # The hint vouches for a class that has moved to another module since the enqueue.
        short = name.rpartition(".")[2]
        named = [model for model in models if model.__name__ == short and issubclass(model, hint)]
    if not named:
        raise UnknownJob(
            f"No mapped class {name[:200]!r} is imported. Add its module to App(imports=...)."
        )
    fitting = [model for model in named if issubclass(model, hint)]
    if not fitting:
        # A ValueError, so that pydantic goes on to the next member of a union.
        raise WrongValue(f"{name} is not a {hint.__name__}")
    if model_name(fitting[0]) == name:
        _known[name] = fitting[0]
    return fitting[0]
