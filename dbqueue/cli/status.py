"""`dbqueue status`."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import click
import psycopg
from rich.console import Group, RenderableType
from rich.live import Live

from dbqueue import diagnosis
from dbqueue.cli import output
from dbqueue.cli.admin import connected
from dbqueue.cli.options import shared_options
from dbqueue.cli.output import colored, json_option, table, text
from dbqueue.cli.queues import queue_json, queue_table
from dbqueue.durations import describe
from dbqueue.mistakes import explain
from dbqueue.store import reports
from dbqueue.store.reports import Reader, WorkerReport

REFRESH = 2.0  # seconds


class Status:
    def __init__(self, db: Reader) -> None:
        self.now = db.now()
        self.counts = reports.state_counts(db)
        self.queues = reports.queues(db)
        self.workers = reports.workers(db, jobs_each=3)
        minutes = reports.throughput(db, intervals=5)
        failed = self.counts["failed"]
        self.problems = diagnosis.problems(self.queues, self.workers, failed, minutes)
        self.health = self.problems[0].level if self.problems else "ok"

    def as_json(self) -> dict[str, object]:
        return {
            "time": self.now,
            "health": self.health,
            "problems": self.problems,
            "jobs": {state: count.value for state, count in self.counts.items()},
            "capped": [state for state, count in self.counts.items() if count.capped],
            "queues": [queue_json(queue) for queue in self.queues],
            "workers": [
                {**vars(worker), "jobs": [job.id for job in worker.jobs]} for worker in self.workers
            ],
        }

    def __rich__(self) -> RenderableType:
        verdicts = [[colored(problem.level), problem.text] for problem in self.problems]
        parts = [
            table(["", "~"], verdicts or [[colored("ok"), "The queue is healthy."]]),
            table([f">{state.title()}" for state in self.counts], [list(self.counts.values())]),
            queue_table(self.queues),
        ]
        if self.workers:
            headers = ["~Worker", "~Queues", ">Slots", ">Up", ">Heartbeat", ">Holds", "~Longest"]
            parts.append(table(headers, (_worker_row(each, self.now) for each in self.workers)))
        return Group(*[each for part in parts for each in (part, "")][:-1])


@click.command("status")
@click.option("--watch", is_flag=True, help="Refresh every two seconds, until Ctrl-C.")
@json_option
@shared_options
def command(watch: bool, as_json: bool, **flags: Any) -> None:
    """Show whether the queue is healthy, its jobs by state, its queues and its workers."""
    with connected(flags) as admin:
        if watch:
            with suppress(KeyboardInterrupt):
                _watch(admin.db, as_json)
        elif as_json:
            output.show_json(Status(admin.db).as_json())
        else:
            output.show(Status(admin.db))


def _watch(db: Reader, as_json: bool) -> None:
    screen = output.console()
    if as_json:
        for news in _readings(db):
            unknown = {"health": "unknown", "error": news}
            output.show_json(news.as_json() if isinstance(news, Status) else unknown, one_line=True)
    elif screen.is_terminal:
        with Live(console=screen, auto_refresh=False) as live:
            for news in _readings(db):
                live.update(news if isinstance(news, Status) else text(news), refresh=True)
    else:
        for news in _readings(db):
            output.show(Group(news if isinstance(news, Status) else text(news), ""))


def _readings(db: Reader) -> Iterator[Status | str]:
    """A watch outlives an outage: that is when someone is looking."""
    while True:
        try:
            yield Status(db)
        except psycopg.OperationalError as error:
            yield str(explain(error))
        time.sleep(REFRESH)


def _worker_row(worker: WorkerReport, now: datetime) -> list[object]:
    longest = None
    if worker.jobs and (job := worker.jobs[0]).started_at:
        held = max((now - job.started_at).total_seconds(), 0)
        longest = f"{job.name} #{job.id}, {describe(held)}"
    return [
        f"{worker.host}:{worker.pid}",
        worker.queues,
        f"{worker.threads}+{worker.async_slots}",
        describe(max((now - worker.started_at).total_seconds(), 0)),
        f"{describe(max(worker.silent_for, 0))} ago",
        worker.running,
        longest,
    ]
