"""`dbqueue jobs`, with its `list` and `show`."""

import re
from collections.abc import Iterator
from dataclasses import fields
from datetime import datetime
from itertools import islice
from typing import Any

import click
import orjson

from dbqueue import diagnosis, safe_json
from dbqueue.cli import output
from dbqueue.cli.admin import Admin, connected
from dbqueue.cli.changes import cancel, delete, reschedule, retry
from dbqueue.cli.enqueue import enqueue
from dbqueue.cli.filters import filter_options, job_id, pop_filters
from dbqueue.cli.options import shared_options
from dbqueue.cli.output import colored, json_option, moment, relative, say, table
from dbqueue.records import JobRecord, Progress
from dbqueue.store import reports
from dbqueue.store.reports import JobSummary

JOBS_A_PAGE = 500
CELL = 60  # characters of a job's arguments or error, in a list


@click.group("jobs", commands=[enqueue, retry, cancel, reschedule, delete])
def command() -> None:
    """List, enqueue and change jobs."""


@command.command("list")
@filter_options
@click.option(
    "--limit", "-n", metavar="N", type=click.IntRange(1, 100_000), default=50, show_default=True
)
@json_option
@shared_options
def list_jobs(limit: int, as_json: bool, **flags: Any) -> None:
    """List jobs, the newest first. Ready and scheduled ones alone come in their running order."""
    filters = pop_filters(flags)
    with connected(flags) as admin:
        jobs = list(islice(_search(admin, filters, min(limit + 1, JOBS_A_PAGE)), limit + 1))
        ids = [job.id for job in jobs[:limit]]
        if as_json:
            records = {job.id: job for job in admin.app.jobs(admin.db.open(), id=ids)}
            output.show_json([_job_json(records[id]) for id in ids if id in records])
        elif jobs:
            now = admin.db.now()
            headers = [">ID", "State", "~Job", "~Queue", ">Tries", ">When", "~Arguments", "~Error"]
            output.show(table(headers, (_row(job, now) for job in jobs[:limit])))
        else:
            say("No job matches.")
    if len(jobs) > limit:
        say(f"There are more than these {limit:,}. Raise --limit, or add a filter.", err=True)


@command.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@json_option
@shared_options
def show(ids: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Show a job's arguments, errors and result, and why it is waiting."""
    with connected(flags) as admin:
        for place, id in enumerate([*map(job_id, ids)]):
            job = admin.app.get(admin.db.open(), id)
            if job is None:
                raise click.ClickException(f"There is no job {id}. It may have been pruned.")
            reasons = diagnosis.why_waiting(admin.db, id)
            if as_json:
                output.show_json(_job_json(job) | {"waiting": reasons}, one_line=len(ids) > 1)
            else:
                click.echo("\n" if place else "", nl=False)
                _show(job, reasons)


def _search(admin: Admin, filters: dict[str, Any], size: int) -> Iterator[JobSummary]:
    checked = admin.app.jobs(admin.db.open(), **filters).filters
    page = reports.job_page(admin.db, checked, size=size)
    yield from page.jobs
    while page.next is not None:
        page = reports.job_page(admin.db, checked, page.next, size)
        yield from page.jobs


def _row(job: JobSummary, now: datetime) -> list[object]:
    started = job.started_at if job.state == "running" else None
    error = job.error_type and f"{job.error_type}: {job.error_message}"
    return [
        *(job.id, colored(job.state), job.name, job.queue, job.attempts),
        relative(job.finished_at or started or job.run_at, now),
        *(cell if len(cell) <= CELL else f"{cell[:CELL]}…" for cell in (job.args, error or "")),
    ]


def _show(job: JobRecord, reasons: list[str]) -> None:
    facts = [
        ("Job", f"{job.name} #{job.id}"),
        ("State", colored(job.state)),
        *(("Waiting", reason) for reason in reasons),
        ("Queue", job.queue),
        ("Priority", job.priority),
        ("Attempts", job.attempts),
        ("Arguments", job.args_json),
        ("Enqueued", moment(job.enqueued_at)),
        ("Due", moment(job.run_at)),
        ("Started", moment(job.started_at)),
        ("Ended", moment(job.finished_at)),
        ("Progress", job.progress and _progress(job.progress)),
        ("Tags", ", ".join(job.tags) or None),
        ("Meta", safe_json.dumps(job.meta) if job.meta else None),
        ("Batch", job.batch_id),
        ("Result", job.result_json),
    ]
    output.show(table(["", "~"], (fact for fact in facts if fact[1] is not None)))
    for error in job.errors:
        which = f"Attempt {error.attempt}" if error.attempt else "Error"
        say("")
        say(f"{which}, {moment(error.at)}{f', on {error.worker}' if error.worker else ''}")
        for line in (error.traceback or f"{error.type}: {error.message}").splitlines():
            say(f"    {line}")


def _progress(progress: Progress) -> str:
    of = "" if progress.total is None else f" of {progress.total:,}"
    return f"{progress.done:,}{of}{f': {progress.message}' if progress.message else ''}"


def _job_json(job: JobRecord) -> dict[str, object]:
    """The arguments and the result are passed on as they are stored, to the last digit."""
    return {field.name: getattr(job, field.name) for field in fields(job) if field.repr} | {
        "args": orjson.Fragment(re.sub("[\t\r\n]", " ", job.args_json)),
        "meta": orjson.Fragment(safe_json.dumps(job.meta)),
        "progress": job.progress and job.progress._asdict(),
        "result": job.result_json and orjson.Fragment(job.result_json),
    }
