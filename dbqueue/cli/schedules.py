"""`dbqueue schedules`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click
import orjson

from dbqueue.cli.admin import connected
from dbqueue.cli.enqueue import call_for, job_options, pop_options
from dbqueue.cli.job_lines import Request, read_args
from dbqueue.cli.options import shared_options
from dbqueue.cli.output import colored, json_option, moment, relative, say, show, show_json, table
from dbqueue.schedules import Schedule, Schedules


@click.group("schedules")
def command() -> None:
    """List and change recurring jobs."""


@command.command("list")
@json_option
@shared_options
def list_schedules(as_json: bool, **flags: Any) -> None:
    """List the schedules. Those in code appear once a worker has started."""
    with connected(flags) as admin:
        schedules = admin.app.schedules(admin.db.open()).list()
        now = admin.db.now()
    if as_json:
        show_json([_schedule_json(schedule) for schedule in schedules])
    elif schedules:
        headers = ["~Schedule", "State", "~When", "~Job", "~Next", ">Last", "From"]
        show(table(headers, (_row(schedule, now) for schedule in schedules)))
    else:
        say("There are no schedules.")


@command.command()
@click.argument("name")
@click.argument("when")
@click.argument("job")
@click.argument("args", required=False, default="{}")
@click.option("--timezone", metavar="ZONE", default="UTC", show_default=True)
@click.option("--catch-up", metavar="latest|all|none", default="latest", show_default=True)
@click.option("--overlap/--no-overlap", default=True, help="Fire while the last job is unfinished.")
@job_options
@shared_options
def add(name: str, when: str, job: str, args: str, **flags: Any) -> None:
    """Add a schedule, or redefine one that was added this way.

    \b
    dbqueue schedules add digest 'every day at 9am' shop.jobs.digest '{"top": 10}'
    """
    timing = {key: flags.pop(key) for key in ("timezone", "catch_up", "overlap")}
    options = pop_options(flags)
    with connected(flags) as admin, admin.session() as session:
        schedules = admin.app.schedules(session)
        call = call_for(admin, session, Request(job, read_args(args)), options)
        schedules.add(name, when, call, **timing)
        added = next(each for each in schedules.list() if each.name == name)
    upcoming = "It is paused." if added.paused else f"It runs next at {moment(added.next_at)}."
    say(f"The schedule {name!r} is saved. {upcoming}")


@command.command()
@click.argument("name")
@shared_options
def remove(name: str, **flags: Any) -> None:
    """Remove a schedule that is not in a running worker's code."""
    with _schedules(flags) as schedules:
        schedules.remove(name)
    say(f"The schedule {name!r} is removed.")


@command.command()
@click.argument("name")
@shared_options
def pause(name: str, **flags: Any) -> None:
    """Stop a schedule from firing."""
    with _schedules(flags) as schedules:
        schedules.pause(name)
    say(f"The schedule {name!r} is paused.")


@command.command()
@click.argument("name")
@shared_options
def resume(name: str, **flags: Any) -> None:
    """Let a schedule fire again, from its next tick."""
    with _schedules(flags) as schedules:
        schedules.resume(name)
    say(f"The schedule {name!r} is resumed.")


@command.command()
@click.argument("name")
@shared_options
def run(name: str, **flags: Any) -> None:
    """Enqueue a schedule's job now."""
    with _schedules(flags) as schedules:
        ref = schedules.run(name)
    say(f"Enqueued job {ref.id}.")


@contextmanager
def _schedules(flags: dict[str, Any]) -> Iterator[Schedules]:
    with connected(flags) as admin, admin.db.short_transaction() as connection:
        yield admin.app.schedules(connection)


def _state(schedule: Schedule) -> str:
    return "paused" if schedule.paused else "active" if schedule.in_force else "unserved"


def _row(schedule: Schedule, now: datetime) -> list[object]:
    upcoming = f"{moment(schedule.next_at)} ({relative(schedule.next_at, now)})"
    return [
        *(schedule.name, colored(_state(schedule)), f"{schedule.when} ({schedule.timezone})"),
        schedule.job["name"],
        upcoming if _state(schedule) == "active" else None,
        schedule.last_at and relative(schedule.last_at, now),
        "code" if schedule.in_code else "added",
    ]


def _schedule_json(schedule: Schedule) -> dict[str, object]:
    job = schedule.job
    shown = {name: value for name, value in vars(schedule).items() if not name.startswith("_")}
    return shown | {
        "state": _state(schedule),
        "job": job["name"],
        "args": orjson.Fragment(job["args"]),
        "queue": job["queue"],
        "priority": job.get("priority", 0),
    }
