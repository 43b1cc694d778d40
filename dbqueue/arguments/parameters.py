"""Turns a call into values by parameter name, and back."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from dbqueue.errors import WrongType, suggestion

_Kind = inspect.Parameter
_SHAPES_KEPT = 256


class Parameters:
    """A function's signature. `*args` is one value, a tuple, and `**kwargs` is one, a dict."""

    def __init__(self, fn: Callable[..., Any], job_name: str) -> None:
        self._fn = fn
        self._job_name = job_name
        self._signature = inspect.signature(fn)
        self._parameters = dict(self._signature.parameters)
        self._positional = self._named(_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD)
        self._star = next(iter(self._named(_Kind.VAR_POSITIONAL)), None)
        self._stars = next(iter(self._named(_Kind.VAR_KEYWORD)), None)
        self._defaults = {
            name: p.default for name, p in self._parameters.items() if p.default is not p.empty
        }
        self._required = frozenset(
            self._parameters.keys() - self._defaults.keys() - {self._star, self._stars}
        )
        # The shapes of call that `Signature.bind`, which is slow, has accepted before.
        self._shapes: set[object] = set()
        self.by_keyword = not (self._named(_Kind.POSITIONAL_ONLY) or self._star or self._stars)

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The values that a call gives, by parameter name. Their types are not checked."""
        shape = (len(args), *kwargs) if kwargs else len(args)
        if shape in self._shapes:
            values = {}
            position = 0
            for value in args:  # Twice as quick as `dict(zip(...))` on a few.
                values[self._positional[position]] = value
                position += 1  # noqa: SIM113
            if kwargs:
                values.update(kwargs)
            return values
        try:
            values = dict(self._signature.bind(*args, **kwargs).arguments)
        except TypeError as problem:
            raise self._wrong_call(problem, kwargs) from None
        if not (self._star in values or self._stars in values) and len(self._shapes) < _SHAPES_KEPT:
            self._shapes.add(shape)
        return values

    def with_defaults(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The values, and the default of each parameter that they leave out."""
        complete = {**self._defaults, **values}
        if self._star:
            complete.setdefault(self._star, ())
        if self._stars:
            complete.setdefault(self._stars, {})
        return complete

    def split(self, values: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The `args` and `kwargs` that call the function with these values."""
        kwargs = self.with_defaults(values)
        args = [kwargs.pop(name) for name in self._positional]
        if self._star:
            args += kwargs.pop(self._star)
        if self._stars:
            kwargs.update(kwargs.pop(self._stars))
        return tuple(args), kwargs

    def _named(self, *kinds: object) -> tuple[str, ...]:
        return tuple(name for name, p in self._parameters.items() if p.kind in kinds)

    def _wrong_call(self, problem: TypeError, kwargs: Mapping[str, Any]) -> WrongType:
        unknown = [name for name in kwargs if name not in self._parameters]
        if unknown and not self._stars:
            hint = suggestion(str(unknown[0]), self._parameters)
            return WrongType(f"{self._job_name} has no parameter {unknown[0]!r}.{hint}")
        takes = ", ".join(self._parameters) or "none"
        return WrongType(f"{self._job_name}: {problem}. Its parameters: {takes}.")
