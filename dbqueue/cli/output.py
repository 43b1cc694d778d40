"""What commands print. Every string is shown as text: never as markup or control characters."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import click
import orjson
from rich.console import Console, RenderableType
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

from dbqueue import safe_json
from dbqueue.durations import describe
from dbqueue.text import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_COLORS = {
    **dict.fromkeys(["ok", "succeeded", "active"], "green"),
    **dict.fromkeys(["warning", "paused", "blocked", "unserved"], "yellow"),
    **dict.fromkeys(["critical", "failed"], "red"),
    "running": "cyan",
}


def console() -> Console:
    """In a pipe nothing is wrapped or cut, so that a row stays one line."""
    made = Console(highlight=False)
    if not made.is_terminal:
        made.width = 100_000
    return made


def show(renderable: RenderableType) -> None:
    screen = console()
    with screen.capture() as capture:
        screen.print(renderable)
    for line in capture.get().splitlines():
        click.echo(line.rstrip(), color=True)


def say(line: str, *, err: bool = False) -> None:
    click.echo(printable(line), err=err)


def show_json(value: object, *, one_line: bool = False) -> None:
    click.echo(safe_json.dumps(value, 0 if one_line else orjson.OPT_INDENT_2))


def text(value: object) -> Text:
    if isinstance(value, Text):
        return value
    return Text("" if value is None else printable(str(value)))


def colored(word: str) -> Text:
    return Text(word, _COLORS.get(word, ""))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A header that starts with ">" is of numbers. One with "~" is the first to be narrowed."""
    columns = [
        Column(
            header.lstrip(">~"),
            justify="right" if header.startswith(">") else "left",
            no_wrap=not header.startswith("~"),
            overflow="fold",
        )
        for header in headers
    ]
    made = Table(*columns, box=None, pad_edge=False, show_header=any(c.header for c in columns))
    for row in rows:
        made.add_row(*map(text, row))
    return made


def progress_bar() -> Progress:
    """On standard error, and only if that is a terminal."""
    screen = Console(stderr=True)
    return Progress(console=screen, transient=True, disable=not screen.is_terminal)


def moment(time: datetime | None) -> str | None:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z" if time else None


def relative(time: datetime, now: datetime) -> str:
    seconds = (time - now).total_seconds()
    return f"in {describe(seconds)}" if seconds > 0 else f"{describe(-seconds)} ago"


def counted(count: int, noun: str = "job") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
