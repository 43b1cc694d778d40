"""What a visitor sends, checked."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from starlette.datastructures import ImmutableMultiDict, QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request

from dbqueue.errors import WrongValue

LARGEST_FORM = 64 * 1024
FILTERS = ("state", "name", "queue", "error", "tag", "batch")

Form = ImmutableMultiDict[str, str]


async def read_form(request: Request) -> Form:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_FORM:
            raise HTTPException(413, f"A form has at most {LARGEST_FORM // 1024} KiB.")
    return QueryParams(body)


def number(text: str, what: str) -> int:
    """Also as it is shown or pasted: " #1,234"."""
    digits = re.sub(r"[\s,_]", "", text).removeprefix("#")
    if not re.fullmatch(r"[0-9]{1,18}", digits):
        raise WrongValue(f"{what} must be a whole number, not {text[:40]!r}.")
    return int(digits)


def optional_number(given: Mapping[str, str], name: str) -> int | None:
    return number(given[name], name) if given.get(name, "").strip() else None


def filters_in(given: Mapping[str, str]) -> dict[str, Any]:
    """As `app.jobs` takes them. A field that is left empty is no filter."""
    filters: dict[str, Any] = {name: given[name] for name in FILTERS if given.get(name)}
    if "batch" in filters:
        filters["batch"] = number(filters["batch"], "batch")
    return filters


def as_meant(typed: str, known: Collection[str]) -> str:
    """The one known name that `typed` is, but for spaces, case and the module before it."""
    if typed in known:
        return typed
    ending = "." + typed.strip().casefold()
    alike = {name for name in known if f".{name.casefold()}".endswith(ending)}
    return alike.pop() if len(alike) == 1 else typed.strip()


def own_page(address: str) -> str:
    """An address to return to, below the dashboard's root. It cannot lead elsewhere."""
    return address if re.fullmatch(r"([a-z]+(/[0-9]+)?)?(\?[!-~]*)?", address) else ""
