"""One text for all values that count as equal, the same in every process."""

from collections import deque
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Any

from dbqueue.arguments.identity import Reference, is_mapped
from dbqueue.arguments.keys import about
from dbqueue.arguments.shape import ATOMS, attributes, instant
from dbqueue.arguments.tags import plain


def canonical(value: Any) -> str:
    """Ignores the order of sets and dicts, an instant's zone, and how a number is written."""
    kind = type(value)
    if kind in ATOMS:
        return ascii(value)
    if kind is float:
        return repr(int(value) if value.is_integer() else value)
    if kind is Reference or is_mapped(value):
        return f"<{about(value)}>"
    if isinstance(value, Enum):
        return f"{kind.__name__}({canonical(value.value)})"
    if isinstance(value, Mapping):
        pairs = sorted(f"{canonical(key)}:{canonical(item)}" for key, item in value.items())
        return f"{{{','.join(pairs)}}}"
    if isinstance(value, set | frozenset):
        return f"set({','.join(sorted(map(canonical, value)))})"
    if isinstance(value, list | tuple | deque):
        return f"{kind.__name__}({','.join(map(canonical, value))})"
    if isinstance(value, datetime):
        return f"{'naive' if value.utcoffset() is None else 'aware'}({instant(value)})"
    if isinstance(value, Decimal):
        return f"Decimal({_without_trailing_zeros(value)})"
    if (state := attributes(value)) is not None:
        return f"{kind.__name__}{canonical(state)}"
    return f"{kind.__name__}({plain(value)!a})"


def _without_trailing_zeros(number: Decimal) -> str:
    """`Decimal.normalize` would also round, to the precision of the thread's context."""
    sign, digits, exponent = number.as_tuple()
    if not isinstance(exponent, int):
        return str(number)
    kept = "".join(map(str, digits)).rstrip("0")
    return f"{'-' * sign}{kept}e{exponent + len(digits) - len(kept)}" if kept else "0"
