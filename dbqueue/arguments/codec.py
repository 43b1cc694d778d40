"""A job's arguments and result, to JSON and back."""

import json
from collections.abc import Mapping
from decimal import Decimal
from functools import cached_property
from math import isfinite
from types import GenericAlias
from typing import Any

from orjson import dumps, loads

from dbqueue.arguments import hints
from dbqueue.arguments.fingerprint import canonical
from dbqueue.arguments.identity import Reference
from dbqueue.arguments.models import Unloaded, WithModels
from dbqueue.arguments.parameters import Parameters
from dbqueue.arguments.slot import Slot, parse
from dbqueue.arguments.values import assemble, read_alone
from dbqueue.errors import UnknownJob, WrongType


class Codec(Parameters):
    """Hints are resolved at first use, when the classes that they name have been declared."""

    def pack(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str | WithModels:
        """The call as a JSON object, or an error if it would not arrive as it is."""
        values = self.bind(args, kwargs)
        scalars = self._scalars
        for name in values:
            kind = type(values[name])
            if kind not in scalars[name] or (kind is float and not isfinite(values[name])):
                break
        else:
            try:
                return dumps(values).decode()
            except TypeError:
                pass  # An integer past 64 bits, or a lone surrogate.
        instances: dict[str, object] = {}
        texts = [(name, self._slots[name].write(v, instances)) for name, v in values.items()]
        return assemble(texts, instances)

    def unpack(self, text: str) -> dict[str, Any]:
        """The values by parameter name: an `Unloaded` when there are models among them."""
        scalars = self._scalars
        try:
            values: dict[str, Any] = loads(text)
            for name, value in values.items():
                kind = type(value)
                # orjson reads an integer past 64 bits as a float.
                if kind not in scalars[name] or (kind is float and abs(value) >= 2.0**63):
                    break
            else:
                if len(values) == len(scalars) or values.keys() >= self._required:
                    return values
        except (ValueError, KeyError, AttributeError):
            pass
        return self._unpack_by_hints(text)

    def fingerprint(self, values: Mapping[str, Any]) -> str:
        """The same text for all calls that mean the same. Models must have their keys."""
        # Defaults are left out, so a release that adds an optional parameter changes nothing.
        defaults = self.with_defaults({})
        return canonical(
            {
                name: value
                for name, value in values.items()
                if name not in defaults or not _is_default(value, defaults[name])
            }
        )

    def pack_result(self, value: Any) -> str:
        return self._result.write(value)

    def unpack_result(self, text: str) -> Any:
        return read_alone(self._result, text)

    def _unpack_by_hints(self, text: str) -> dict[str, Any]:
        stored = parse(text, f"{self._job_name}: the arguments")
        if type(stored) is not dict:
            raise WrongType(f"{self._job_name}: the arguments must be a JSON object.")
        if not stored.keys() <= self._slots.keys():
            self._gather_unknown(stored)
        if missing := self._required - stored.keys():
            raise WrongType(f"{self._job_name}: the argument {min(missing)!r} is missing.")
        references: list[Reference] = []
        values = {}
        for name, value in stored.items():
            slot = self._slots[name]
            if type(value) is float and slot.hint in (Decimal, Decimal | None):
                value = json.loads(text, parse_float=str)[name]  # A float would drop digits.
            values[name] = slot.read(value, references)
        return Unloaded(values) if references else values

    def _gather_unknown(self, stored: dict[str, Any]) -> None:
        """Moves the names that no parameter has into `**kwargs`, where there is one."""
        unknown = {name: stored.pop(name) for name in list(stored) if name not in self._slots}
        if not self._stars or self._stars in stored:
            raise UnknownJob(f"{self._job_name} has no parameter {min(unknown)[:200]!r}.")
        stored[self._stars] = unknown

    @cached_property
    def _slots(self) -> dict[str, Slot]:
        return {
            name: Slot(self._hint(name), f"{self._job_name}: the argument {name!r}")
            for name in self._parameters
        }

    @cached_property
    def _scalars(self) -> dict[str, frozenset[type]]:
        return {name: slot.scalars for name, slot in self._slots.items()}

    @cached_property
    def _result(self) -> Slot:
        hint = hints.resolve(self._signature.return_annotation, self._fn)
        return Slot(hint, f"{self._job_name}: the result")

    def _hint(self, name: str) -> Any:
        hint = hints.resolve(self._parameters[name].annotation, self._fn)
        if name == self._star:
            return GenericAlias(tuple, (hint, ...))
        if name == self._stars:
            return hints.of_keywords(hint)
        if hint is Any:
            return hints.owner(self._fn) if name == "self" else Any
        # `note: str = None` is common, and passing a parameter's own default cannot be wrong.
        return hints.or_none(hint) if self._parameters[name].default is None else hint


def _is_default(value: Any, default: Any) -> bool:
    if value is default:
        return True
    try:
        return canonical(value) == canonical(default)
    except (TypeError, ValueError):  # A sentinel, which has no stored form.
        return False
