"""Reading jobs from JSON that a person typed, or that a file holds one to a line."""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, NoReturn

import orjson

from dbqueue.arguments import MAX_DEPTH
from dbqueue.durations import parse_duration, parse_time
from dbqueue.errors import Error, WrongType, WrongValue, suggestion
from dbqueue.setting_types import Priority, read_as

_SYNONYMS = {"job": "name", "arguments": "args", "runat": "run_at", "tag": "tags"}
_SHAPE = '{"name": "shop.jobs.ping", "args": {"n": 1}}'
_SPLIT = "Split an array into lines with `jq -c '.[]'`."
_FIXES = {
    r"^\[": _SPLIT,
    r"^(#|//|/\*|```)": "Remove comments and Markdown fences.",
    r",\s*[]}]*$": "Remove the final comma, and keep each object on one line.",
    r"^\w+=": 'Write n=1 as {"n": 1}.',
    "": "Write one whole object on one line, with straight double quotes.",
}


@dataclass(frozen=True)
class Request:
    """A job to enqueue. `args` is the text of a JSON object, with its numbers as written."""

    name: str
    args: str = "{}"
    options: dict[str, Any] = field(default_factory=dict)


class JobLines:
    """Lines of whole jobs or, given a job's `name`, of that job's arguments."""

    def __init__(self, file: IO[str], name: str | None, longest: int) -> None:
        self.number: int | None = None  # of the line that is being dealt with
        self._file = file
        self._name = name
        self._longest = longest

    def __iter__(self) -> Iterator[Request]:
        lines = iter(lambda: self._file.readline(self._longest + 1), "")
        for self.number, line in enumerate(lines, 1):
            if len(line) > self._longest:
                raise WrongValue(f"It is longer than {self._longest:,} characters.")
            if line := _tidy(line):
                yield read_job(line) if self._name is None else Request(self._name, read_args(line))
        self.number = None


def read_args(text: str) -> str:
    return _args(_parse(_tidy(text)))


def read_job(line: str) -> Request:
    given = _parse(line)
    if not isinstance(given, dict):
        split = f" {_SPLIT}" if type(given) is list else ""
        raise WrongType(f"Each line must be one JSON object, like {_SHAPE}.{split}")
    fields = _unique([(_field_name(key), value) for key, value in given.items()])
    name, args = fields.pop("name", None), fields.pop("args", None)
    if not isinstance(name, str):
        raise WrongValue(f"It needs the job's name, as in {_SHAPE}.")
    options = json.loads(_dumped(fields)) if fields else {}
    return Request(name.strip(), _args({} if args is None else args), read_options(options))


def read_options(given: dict[str, Any]) -> dict[str, Any]:
    """As `Call` takes them. Null and the empty string mean that an option is not given."""
    options = {}
    for option, value in given.items():
        if value is not None and value != "":
            try:
                options[option] = _OPTIONS[option](value)
            except Error as error:
                raise WrongValue(f"{option}: {error}") from None
    return options


def _time(value: object) -> object:
    if not isinstance(value, str):
        raise WrongType('Write it like "2030-01-31T09:00Z".')
    return parse_time(value)


def _tags(value: object) -> object:
    if not isinstance(value, str | list):
        raise WrongType('Write them like ["import", "march"].')
    return value


_OPTIONS: dict[str, Callable[[Any], object]] = {
    "queue": lambda value: value,
    "priority": lambda value: read_as(Priority, value),
    "wait": lambda value: parse_duration(value) if isinstance(value, str) else value,
    "run_at": _time,
    "tags": _tags,
    "meta": lambda value: value,
}


def _field_name(key: str) -> str:
    name = "_".join(key.lower().replace("-", " ").split())
    name = _SYNONYMS.get(name, name)
    known = ["name", "args", *_OPTIONS]
    if name not in known:
        hint = suggestion(name[:60], known) or ' A job\'s arguments go inside "args".'
        raise WrongValue(f"There is no field {key[:60]!r}.{hint}")
    return name


def _args(value: object) -> str:
    if not isinstance(value, dict):
        raise WrongType('The arguments must be a JSON object by parameter name, like {"n": 1}.')
    if _depth_exceeds(value, MAX_DEPTH):
        raise WrongValue(f"The arguments are nested more than {MAX_DEPTH} deep.")
    return _dumped(value)


def _depth_exceeds(value: dict[str, Any], most: int) -> bool:
    level: list[Any] = [value]
    for _ in range(most + 1):
        inside = (each.values() if type(each) is dict else each for each in level)
        level = [item for items in inside for item in items if type(item) in (dict, list)]
        if not level:
            return False
    return True


def _tidy(text: str) -> str:
    return text.strip().strip("\ufeff\x1a").strip()  # files that were joined have a BOM inside


def _parse(text: str) -> Any:
    if "\0" in text or not (text.isascii() or _is_unicode(text)):
        raise WrongValue("It is not in UTF-8. Save it with that encoding.")
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        fix = next(fix for sign, fix in _FIXES.items() if re.search(sign, text))
        problem = error.msg.removesuffix(" at")
        raise WrongValue(
            f"It is not valid JSON at column {error.pos + 1}: {problem}. {fix}"
        ) from None
    except RecursionError:
        raise WrongValue(f"It is nested more than {MAX_DEPTH} deep.") from None


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def _dumped(value: object) -> str:
    try:
        return orjson.dumps(value).decode()
    except TypeError as error:
        raise WrongValue(f"It cannot be stored: {error}.") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise WrongValue(f"{key[:60]!r} is given twice. Remove one.")
        found[key] = value
    return found


def _number(text: str) -> orjson.Fragment:
    """Kept as written: a float would drop digits that a Decimal parameter needs."""
    is_whole = text.lstrip("-").isdigit()
    if len(text) > 4300 or not (is_whole or math.isfinite(float(text))):
        raise WrongValue(f"The number {text[:20]} is too large. Pass it as a string.")
    return orjson.Fragment(text)


def _constant(text: str) -> NoReturn:
    raise WrongValue(f"{text} is not a JSON number. Write null, or a number.")


_DECODER = json.JSONDecoder(
    object_pairs_hook=_unique, parse_float=_number, parse_int=_number, parse_constant=_constant
)
