"""The ids and options by which `dbqueue jobs` finds jobs."""

import re
from typing import Any

import click

from dbqueue.cli.options import F

_LISTS = ("id", "state", "queue", "name", "tag")


def job_id(text: str) -> int:
    """Also as the log writes it: #12."""
    if not re.fullmatch(r"#?[0-9]{1,19}", text.strip()):
        raise click.UsageError(f"{text[:60]!r} is not a job's id. Ids are numbers, like 12.")
    return int(text.strip().removeprefix("#"))


def filter_options(function: F) -> F:
    """Take them as `**flags`, for `pop_filters`."""
    options = [
        click.argument("id", metavar="[ID]...", nargs=-1),
        click.option("--state", metavar="STATE", multiple=True, help="Like failed, or several."),
        click.option("--queue", metavar="QUEUE", multiple=True, help="One queue, or several."),
        click.option("--name", metavar="JOB", multiple=True, help="Like shop.jobs.send_receipt."),
        click.option("--tag", metavar="TAG", multiple=True, help="Jobs with every tag given."),
        click.option("--error", metavar="TYPE", help="The class of the last error, like KeyError."),
        click.option("--batch", metavar="ID", type=int, help="The members of a batch."),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def pop_filters(flags: dict[str, Any]) -> dict[str, Any]:
    """As `app.jobs` takes them. An empty value, as of an unset variable, is refused there."""
    found: dict[str, Any] = {name: list(given) for name in _LISTS if (given := flags.pop(name))}
    for name in found.keys() & {"id", "state", "queue"}:  # these cannot hold a comma
        found[name] = [part for given in found[name] for part in given.strip(", ").split(",")]
    for name in found.keys() & {"state", "queue", "name"}:
        found[name] = [each.strip() for each in found[name]]
    if "id" in found:
        ids = [job_id(word) for given in found["id"] for word in given.split() or [given]]
        found["id"] = list(dict.fromkeys(ids))
    return found | {name: v for name in ("error", "batch") if (v := flags.pop(name)) is not None}
