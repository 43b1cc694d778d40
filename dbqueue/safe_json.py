"""JSON for a log or a terminal."""

import json
import re

import orjson

_BEYOND_ASCII = re.compile("[^\0-~]")


def dumps(value: object, option: int = 0) -> str:
    """What JSON cannot express becomes its `str`. Unprintable characters are escaped."""
    option |= orjson.OPT_NON_STR_KEYS | orjson.OPT_UTC_Z
    try:
        text = orjson.dumps(value, default=str, option=option).decode()
    except TypeError:  # a lone surrogate, or an integer past 64 bits
        return json.dumps(value, default=str, skipkeys=True)
    return text if text.isascii() and "\x7f" not in text else _BEYOND_ASCII.sub(_escaped, text)


def _escaped(match: re.Match[str]) -> str:
    return match[0] if match[0].isprintable() else json.dumps(match[0])[1:-1]
