"""Reads a function's type hints, one at a time, so that a bad one spoils no other."""

import inspect
from collections.abc import Callable
from types import GenericAlias, SimpleNamespace, UnionType
from typing import Any, Union, Unpack, get_args, get_origin, get_type_hints

from dbqueue.arguments.identity import is_model


def resolve(annotation: Any, fn: Callable[..., Any]) -> Any:
    """The hint that `annotation` spells, or Any when there is none that exists at run time."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    try:
        return get_type_hints(holder, _globals(fn), include_extras=True)["hint"]
    except Exception:  # An annotation is any expression, so it can raise anything.
        return Any


def owner(fn: Callable[..., Any]) -> Any:
    """The mapped class that declares the method `fn`, or Any."""
    outer, *inner = getattr(fn, "__qualname__", "").split(".")
    found = _globals(fn).get(outer)
    for name in inner[:-1]:
        found = getattr(found, name, None)
    return found if isinstance(found, type) and is_model(found) else Any


def members(hint: Any) -> tuple[Any, ...]:
    """The alternatives of a union, or else the hint alone."""
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def or_none(hint: Any) -> Any:
    union: Any = Union
    return union[hint, None]


def of_keywords(hint: Any) -> Any:
    """The hint of the whole dict, from the hint on `**kwargs`."""
    return get_args(hint)[0] if get_origin(hint) is Unpack else GenericAlias(dict, (str, hint))


def describe(hint: Any) -> str:
    return hint.__qualname__ if isinstance(hint, type) else inspect.formatannotation(hint)


def _globals(fn: Callable[..., Any]) -> dict[str, Any]:
    return getattr(inspect.unwrap(fn), "__globals__", {})
