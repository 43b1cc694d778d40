"""`dbqueue jobs retry`, `cancel`, `reschedule` and `delete`."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import click

from dbqueue.cli.admin import Admin, connected
from dbqueue.cli.filters import filter_options, pop_filters
from dbqueue.cli.options import F, shared_options
from dbqueue.cli.output import counted, progress_bar, say
from dbqueue.durations import parse_duration, parse_time
from dbqueue.selection import Selection
from dbqueue.store import reports
from dbqueue.store.selections import FINISHED_STATES, LIVE_STATES

JOBS_A_TRANSACTION = 2000
MISSES_NAMED = 5


@dataclass(frozen=True)
class Change:
    verb: str
    done: str
    states: Sequence[str]  # that it applies to
    by_default: Sequence[str] = ()  # if fewer: those that it takes when no id or state is given


RETRY = Change("retry", "retried", ["failed", "scheduled", "discarded", "cancelled"], ["failed"])
CANCEL = Change("cancel", "cancelled", LIVE_STATES)
RESCHEDULE = Change("reschedule", "rescheduled", ["scheduled", "ready", "blocked"])
DELETE = Change("delete", "deleted", LIVE_STATES + FINISHED_STATES)


def change_options(function: F) -> F:
    function = shared_options(function)
    function = click.option("--yes", "-y", is_flag=True, help="Do not ask.")(function)
    function = click.option("--all", "everything", is_flag=True, help="Use no filter.")(function)
    return filter_options(function)


@click.command()
@change_options
def retry(**flags: Any) -> None:
    """Run failed jobs again, with all their attempts.

    Chosen by id or --state, discarded and cancelled jobs come back too, and scheduled ones run now.
    """
    _change(RETRY, flags, lambda jobs, _: jobs.retry())


@click.command()
@change_options
def cancel(**flags: Any) -> None:
    """End unfinished jobs. A running one is told to stop."""
    _change(CANCEL, flags, lambda jobs, _: jobs.cancel())


@click.command()
@click.option("--run-at", "--at", metavar="TIME", help="Like 2030-01-31T09:00Z, or now.")
@click.option("--wait", "--in", metavar="DURATION", help="From now, like 90s or 2h.")
@change_options
def reschedule(run_at: str | None, wait: str | None, **flags: Any) -> None:
    """Move waiting jobs to another time."""
    if run_at is not None and wait is None:
        time = parse_time(run_at)
        _change(RESCHEDULE, flags, lambda jobs, _: jobs.reschedule(time))
    elif wait is not None and run_at is None:
        delay = timedelta(seconds=parse_duration(wait))
        _change(RESCHEDULE, flags, lambda jobs, now: jobs.reschedule(now + delay))
    else:
        raise click.UsageError("Pass either --run-at or --wait.")


@click.command()
@change_options
def delete(**flags: Any) -> None:
    """Remove jobs, finished or not, and leave no record."""
    _change(DELETE, flags, lambda jobs, _: jobs.delete())


def _change(
    change: Change, flags: dict[str, Any], act: Callable[[Selection, datetime], int]
) -> None:
    filters = pop_filters(flags)
    everything, confirmed = flags.pop("everything"), flags.pop("yes")
    if not (filters or everything):
        raise click.UsageError(f"Name the jobs to {change.verb}: by id, by a filter, or --all.")
    with connected(flags) as admin:
        filters["state"] = _states(admin, change, filters)
        # Found once, so that a job which arrives after the question is not part of the answer.
        ids = array("q")
        for page in admin.app.jobs(admin.db.open(), **filters).id_pages(JOBS_A_TRANSACTION):
            ids.extend(page)
        if ids and "id" not in filters and not confirmed:
            _confirm(f"{change.verb.title()} {counted(len(ids))}?")
        _apply(admin, change, filters, ids, act)
        if missed := sorted(set(filters["id"]).difference(ids) if "id" in filters else ()):
            raise click.ClickException(_why_missed(admin, change, missed))


def _states(admin: Admin, change: Change, filters: dict[str, Any]) -> Sequence[str]:
    if "state" not in filters:
        return change.states if "id" in filters else change.by_default or change.states
    states: list[str] = admin.app.jobs(admin.db.open(), **filters).filters["states"]
    for state in states:
        if state not in change.states:
            raise click.UsageError(
                f"A job that is {state} cannot be {change.done}. "
                f"The states that can: {', '.join(change.states)}."
            )
    return states


def _confirm(question: str) -> None:
    try:
        agreed = click.confirm(question, err=True)
    except click.Abort:  # also when there is nobody to ask
        click.echo(err=True)
        agreed = False
    if not agreed:
        raise click.ClickException("Nothing was changed. Answer y, or pass --yes.")


def _apply(
    admin: Admin,
    change: Change,
    filters: dict[str, Any],
    ids: Sequence[int],
    act: Callable[[Selection, datetime], int],
) -> None:
    """Short transactions hold no lock for long. Each applies the filters again: jobs move on."""
    changed, now = 0, admin.db.now()
    try:
        with progress_bar() as bar:
            starts = range(0, len(ids), JOBS_A_TRANSACTION)
            for start in bar.track(starts, description=change.verb.title()):
                page: dict[str, Any] = {**filters, "id": ids[start : start + JOBS_A_TRANSACTION]}
                with admin.db.short_transaction() as connection:
                    count = act(admin.app.jobs(connection, **page), now)
                changed += count
    finally:
        say(f"{change.done.title()} {counted(changed)}.")


def _why_missed(admin: Admin, change: Change, ids: list[int]) -> str:
    named = ids[:MISSES_NAMED]
    jobs = reports.summaries(admin.db, [id for id in named if id < 2**63])
    states = {job.id: job.state for job in jobs}
    reasons = []
    for id in named:
        if id not in states:
            reasons.append(f"There is no job {id}.")
        elif states[id] in change.states:
            reasons.append(f"Job {id} does not match the filters.")
        else:
            reasons.append(f"Job {id} is {states[id]}, and cannot be {change.done}.")
    if len(ids) > len(named):
        reasons.append(f"{len(ids) - len(named):,} more were left as they are.")
    return " ".join(reasons)
