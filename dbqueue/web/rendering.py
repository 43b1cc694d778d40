"""From a template to a response. All that a template is given is escaped."""

import json
import re
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from dbqueue.durations import describe
from dbqueue.text import storable
from dbqueue.web.guard import own_path

LONGEST_INDENTED = 20_000
LONGEST_SHOWN = 200_000

# A notice travels in the address as a key and a number, so a link cannot put words on the page.
_NOTICES = {
    "retry": "Queued {jobs} to run now.",
    "cancel": "Cancelled {jobs}.",
    "delete": "Deleted {jobs}.",
    "pause": "Paused.",
    "resume": "Resumed.",
    "run": "Enqueued job {n}.",
}


def render(request: Request, template: str, status: int = 200, /, **facts: Any) -> Response:
    path = own_path(request).removeprefix("/")
    root = "../" * path.count("/") or "./"
    query = {k: v for k, v in request.query_params.items() if k not in ("done", "n")}

    def link(page: str = "", /, **parameters: object) -> str:
        """Relative, so that it holds under any prefix and behind any proxy."""
        given = {name: value for name, value in parameters.items() if value not in (None, "")}
        if page == "jobs" and given.keys() & {"name", "queue", "error", "tag"}:
            given["exact"] = 1
        return root + _address(page, given)

    html = _templates.get_template(f"{template}.html").render(
        link=link,
        here=_address(path, query),
        query=query,
        section=template,
        status=status,
        notice=_notice(request),
        can_change=not request.app.state.read_only,
        has_login=request.app.state.has_login,
        **facts,
    )
    return HTMLResponse(html.encode(errors="replace"), status)


def _address(page: str, parameters: dict[str, Any]) -> str:
    return f"{page}?{urlencode(parameters)}" if parameters else page


def _notice(request: Request) -> str:
    n = request.query_params.get("n", "")
    if not re.fullmatch(r"[0-9]{1,19}", n):
        return ""
    notice = _NOTICES.get(request.query_params.get("done", ""), "")
    return notice.format(n=n, jobs=_counted(int(n), "job"))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _relative(time: datetime | None, now: datetime) -> Markup:
    if time is None:
        return Markup('<span class="faint">–</span>')
    seconds = round((time - now).total_seconds())
    span = describe(abs(seconds))
    text = f"in {span}" if seconds > 0 else f"{span} ago" if seconds else "now"
    return Markup('<time datetime="{}" title="{}">{}</time>').format(
        time.isoformat(), _absolute(time), text
    )


def _absolute(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _indented(value: object) -> str:
    """JSON text, or a value that was read from it, laid out for reading."""
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    if len(text) > LONGEST_INDENTED:
        return storable(text, LONGEST_SHOWN)
    try:
        return json.dumps(json.loads(text), indent=2, ensure_ascii=False)
    except (ValueError, RecursionError):  # a hand-written row past Python's limits
        return text


def _with_code(sentence: str) -> Markup:
    """Our commands and calls, which stand in backticks, are set as code."""
    parts = enumerate(re.split(r"`((?:dbqueue |app\.|--)[^`]*)`", sentence))
    return Markup().join(Markup("<code>{}</code>").format(p) if i % 2 else p for i, p in parts)


_templates = Environment(
    loader=PackageLoader("dbqueue.web"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "absolute": _absolute,
    "counted": _counted,
    "duration": describe,
    "indented": _indented,
    "number": lambda number: f"{number:,.2f}".removesuffix(".00"),
    "relative": _relative,
    "with_code": _with_code,
}


def compile_templates() -> None:
    """Ahead of time, so that no page's first visitor pays for it."""
    for name in _templates.list_templates():
        _templates.get_template(name)
