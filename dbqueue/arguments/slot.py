"""Writes and reads one value by its hint, and proves that what it writes reads back the same."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic_core import ValidationError, from_json, to_json

from dbqueue.arguments.hints import describe, members
from dbqueue.arguments.identity import Reference
from dbqueue.arguments.shape import ATOMS, SCALARS, same, survey
from dbqueue.arguments.tags import NeedsHint, tag, untag
from dbqueue.errors import Error, UnknownJob, WrongType, WrongValue

if TYPE_CHECKING:
    from pydantic import TypeAdapter


class Slot:
    """A place for one value. `what` names it in errors, which never show the value itself."""

    def __init__(self, hint: Any, what: str) -> None:
        self.hint = type(None) if hint is None else hint
        self.what = what
        # The types whose values are their own JSON here, with nothing to check.
        self.scalars = frozenset(
            kind for kind in SCALARS if hint is Any or kind in members(self.hint)
        )

    @cached_property
    def _adapter(self) -> "TypeAdapter[Any] | None":
        if self.hint is Any:
            return None
        from dbqueue.arguments.adapter import adapter_for

        return adapter_for(self.hint)

    def write(self, value: Any, instances: dict[str, object] | None = None) -> str:
        """The value as JSON. Its mapped instances go into `instances`, or else are refused."""
        kind = type(value)
        if kind in self.scalars and kind in ATOMS and (kind is not int or abs(value) < 2**64):
            with suppress(ValueError):
                return to_json(value).decode()
        self.survey(value, instances)
        problems: list[Exception] = []
        for text in self._spellings(value, problems):
            try:
                if same(value, self._read(from_json(text, allow_inf_nan=False), [])):
                    return text.decode()
            except Exception as problem:  # The user's validators and `__eq__` run here.
                problems.append(problem)
        raise self._refusal(value, problems)

    def survey(self, value: Any, instances: dict[str, object] | None) -> None:
        try:
            survey(value, instances)
        except Error as problem:
            raise type(problem)(f"{self.what} {problem}.") from None

    def read(self, stored: Any, references: list[Reference]) -> Any:
        """The value for parsed JSON. The models in it are also added to `references`."""
        if type(stored) in self.scalars:
            return stored
        try:
            return self._read(stored, references)
        except UnknownJob:
            raise
        except Exception as problem:
            refusal = self._mismatch(stored, [problem])
        raise refusal  # Out here, it does not carry pydantic's error, which quotes the value.

    def _spellings(self, value: Any, problems: list[Exception]) -> Iterator[bytes]:
        """The natural JSON, then the tagged, which tells a Decimal from a str where both fit."""
        if self._adapter:
            try:
                yield self._adapter.dump_json(
                    (value,), warnings=False, round_trip=True, by_alias=False
                )[1:-1]
            except Exception as problem:
                problems.append(problem)
        try:
            yield to_json(tag(value))
        except (NeedsHint, ValueError) as problem:
            problems.append(problem)

    def _read(self, stored: Any, references: list[Reference]) -> Any:
        if not self._adapter:
            return untag(stored, references)
        text = to_json([stored])
        if b'{"$dict":' not in text:  # A hint of `dict` would take that tag for a key.
            try:
                return self._adapter.validate_json(text, context=references, by_name=True)[0]
            except ValidationError:
                if b'{"$' not in text:
                    raise
        value = untag(stored, references)
        return self._adapter.validate_python((value,), context=references, by_name=True)[0]

    def _refusal(self, value: Any, problems: list[Exception]) -> Error:
        if any("surrogates not allowed" in str(problem) for problem in problems):
            return WrongValue(
                f"{self.what} holds a lone surrogate, which is not valid Unicode. Pass bytes."
            )
        if any("number out of range" in str(problem) for problem in problems):
            return WrongValue(f"{self.what} holds an integer of more than 4,300 digits.")
        if self._adapter:
            return self._mismatch(value, problems)
        if untagged := [problem for problem in problems if isinstance(problem, NeedsHint)]:
            return WrongType(
                f"{self.what} holds a {untagged[0]}, which would not arrive as one. Pass plain"
                " data, or add a type hint that can be resolved at run time."
            )
        return WrongValue(f"{self.what} would not arrive equal to what was passed.")

    def _mismatch(self, value: Any, problems: list[Exception]) -> Error:
        if not self._adapter:
            return WrongType(f"{self.what} {problems[0]}.")
        wanted, given = describe(self.hint), type(value).__qualname__
        # Only pydantic's codes are safe to show: its messages can quote the value.
        codes = [e["type"] for p in problems if isinstance(p, ValidationError) for e in p.errors()]
        if codes and codes[0].startswith(_CONSTRAINTS):
            return WrongValue(f"{self.what} breaks a rule of {wanted} ({codes[0]}).")
        if type(value) in SCALARS and type(value) not in self.scalars:
            return WrongType(f"{self.what} must be {wanted}, and this {given} is not one.")
        if codes:
            return WrongType(f"{self.what} must be {wanted}, and this {given} is not ({codes[0]}).")
        return WrongType(
            f"{self.what} must be {wanted}, and this {given} would not arrive equal and of the same"
            " type. Pass exactly the hinted types: no subclass, secret or private attribute."
        )


_CONSTRAINTS = ("greater_", "less_", "multiple_", "too_", "string_too_", "string_pattern_")


def parse(text: str, what: str) -> Any:
    try:
        return from_json(text)
    except (ValueError, TypeError) as problem:
        raise WrongValue(f"{what} cannot be read as JSON: {problem}.") from None
