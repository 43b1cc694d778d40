"""The text of a key, from a format string or a function over a job's arguments."""

import hashlib
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from datetime import date
from enum import Enum
from pathlib import PurePath
from string import Formatter
from typing import Any, TypeAlias
from uuid import UUID

from dbqueue.arguments import Codec, about, canonical, is_mapped
from dbqueue.errors import WrongType, WrongValue, suggestion
from dbqueue.flow import Key

KeyOf: TypeAlias = Callable[[Mapping[str, Any]], str]


def key_function(prefix: str, key: Key | None, codec: Codec, names: Collection[str]) -> KeyOf:
    """A function from the given arguments, by name, to the key as it is stored."""
    if key is None:
        fixed = stored_key(prefix)
        return lambda values: fixed
    if isinstance(key, str):
        read = _from_format(key, names)
    elif callable(key):
        read = _from_function(key, codec, names)
    else:
        raise WrongType("A key must be a format string like '{account_id}', or a function.")
    return lambda values: stored_key(f"{prefix}:{read(codec.with_defaults(values))}")


def stored_key(text: str) -> str:
    """Readable where it can be, and always short enough for an index."""
    if len(text) <= 200 and text.isprintable():
        return text
    return "#" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _text(value: object) -> str:
    """The same for values that are equal, in every process."""
    if isinstance(value, Enum):
        return _text(value.value)
    if isinstance(value, tuple | list):
        return ",".join(re.sub(r"[\\,]", r"\\\g<0>", _text(item)) for item in value)
    if isinstance(value, str | UUID | PurePath) or type(value) is date:
        return str(value)
    return about(value) if is_mapped(value) else canonical(value)


class _KeyFormatter(Formatter):
    def format_field(self, value: object, format_spec: str) -> str:
        return format(value, format_spec) if format_spec else _text(value)


def _from_format(template: str, names: Collection[str]) -> KeyOf:
    formatter = _KeyFormatter()
    try:
        fields = [field for _, field, _, _ in formatter.parse(template) if field is not None]
    except ValueError as error:
        raise WrongValue(f"The key {template!r} is no format string: {error}.") from None
    if template in names:
        raise WrongValue(f"The key {template!r} is the same for all jobs. Write '{{{template}}}'.")
    for field in fields:
        name = re.split(r"[.\[]", field)[0]
        if name not in names:
            hint = suggestion(name, names)
            raise WrongValue(f"The key {template!r} names {name!r}, which is no parameter.{hint}")
    return lambda values: formatter.vformat(template, (), values)


def _from_function(key: Callable[..., object], codec: Codec, names: Collection[str]) -> KeyOf:
    """A function gets the arguments that it names, or else is called as the job is."""
    wanted = inspect.signature(key).parameters
    if all(name in names and p.kind in _BY_NAME for name, p in wanted.items()):
        return lambda values: _text(key(**{name: values[name] for name in wanted}))

    kinds = {p.kind for p in wanted.values()}
    if inspect.Parameter.VAR_KEYWORD in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        return lambda values: _text(key(**values))

    def call_alike(values: Mapping[str, Any]) -> str:
        args, kwargs = codec.split(values)
        return _text(key(*args, **kwargs))

    return call_alike


_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
