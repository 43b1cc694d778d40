"""`dbqueue queues`."""

from collections.abc import Sequence
from typing import Any

import click
from rich.console import RenderableType

from dbqueue.cli.admin import connected
from dbqueue.cli.options import shared_options
from dbqueue.cli.output import colored, json_option, say, show, show_json, table
from dbqueue.durations import describe
from dbqueue.errors import suggestion
from dbqueue.store import reports, vitals
from dbqueue.store.reports import QueueReport
from dbqueue.text import checked_queue

names_argument = click.argument("names", metavar="QUEUE...", nargs=-1, required=True)


@click.group("queues")
def command() -> None:
    """List, pause and resume queues."""


@command.command("list")
@json_option
@shared_options
def list_queues(as_json: bool, **flags: Any) -> None:
    """List the queues that have work, had some in the last hour, or are paused."""
    with connected(flags) as admin:
        queues = reports.queues(admin.db)
    if as_json:
        show_json([queue_json(queue) for queue in queues])
    else:
        show(queue_table(queues))


@command.command()
@names_argument
@shared_options
def pause(names: tuple[str, ...], **flags: Any) -> None:
    """Stop all workers from starting a queue's jobs. Running ones go on."""
    queues = [checked_queue(name) for name in names]
    with connected(flags) as admin:
        with admin.db.short_transaction() as connection:
            for queue in queues:
                admin.app.pause(connection, queue)
        # Read afterwards: on a bad day the pause must not wait for a report.
        active = [q.name for q in reports.queues(admin.db) if q.due or q.running or q.succeeded]
    for queue in queues:
        quiet = "" if queue in active else f" It has no jobs due.{suggestion(queue, active)}"
        say(f"The queue {queue!r} is paused.{quiet}")


@command.command()
@names_argument
@shared_options
def resume(names: tuple[str, ...], **flags: Any) -> None:
    """Let workers start a queue's jobs again."""
    queues = [checked_queue(name) for name in names]
    with connected(flags) as admin:
        paused = vitals.paused_queues(admin.db)
        with admin.db.short_transaction() as connection:
            for queue in queues:
                admin.app.resume(connection, queue)
    for queue in queues:
        news = "is resumed." if queue in paused else f"was not paused.{suggestion(queue, paused)}"
        say(f"The queue {queue!r} {news}")


def queue_json(queue: QueueReport) -> dict[str, object]:
    return {**vars(queue), "due": queue.due.value, "due_capped": queue.due.capped}


def queue_table(queues: Sequence[QueueReport]) -> RenderableType:
    if not queues:
        return "No queue has had work in the last hour."
    headers = ["~Queue", "State", ">Due", ">Oldest", ">Running", ">Workers", ">Done/h", ">Errors/h"]
    rows = (
        [
            queue.name,
            colored("paused" if queue.paused else "active" if queue.workers else "unserved"),
            queue.due,
            None if queue.oldest_age is None else describe(max(queue.oldest_age, 0)),
            *(f"{n:,}" for n in (queue.running, queue.workers, queue.succeeded, queue.errored)),
        ]
        for queue in queues
    )
    return table(headers, rows)
