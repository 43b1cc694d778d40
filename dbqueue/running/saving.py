"""Recording how runs ended, many in one statement."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from dbqueue.running.run import Run
from dbqueue.store import outcomes
from dbqueue.store.database import Database
from dbqueue.text import storable


def save_outcomes(db: Database, runs: Sequence[Run], keeps_history: bool) -> list[Run]:
    """Sets each run's `state`. Returns those to try again: their rows are locked.

    After an error, call it again with the same runs.
    """
    successes: list[Run] = []
    others: list[Run] = []
    save_progress(db, [run for run in runs if run.progress is not None])
    for run in runs:
        if run.state is None:
            (successes if run.outcome is None else others).append(run)
    if successes:
        others += _finish(db, successes, keeps_history)
    if others:
        for run, state in zip(
            others, outcomes.save_if_owned(db, [*map(_entry, others)]), strict=True
        ):
            run.state = None if state in ("locked", "running") else state
            run.watched = state in ("failed", "discarded", "cancelled")
    return [run for run in others if run.state is None]


def save_progress(db: Database, runs: Iterable[Run]) -> None:
    # Read once: the job's thread goes on reporting meanwhile.
    news = [(run, report) for run in runs if (report := run.progress) is not run.saved_progress]
    latest = {
        run.id: {
            "id": run.id,
            "claim": run.claim.token,
            "finished": run.state == "succeeded",
            "done": report[0] if math.isfinite(report[0]) else 0,
            "total": report[1],
            "message": None if report[2] is None else storable(str(report[2]), 1000),
        }
        for run, report in news
        if report is not None
    }
    if latest:
        outcomes.save_progress_if_owned(db, list(latest.values()))
    for run, report in news:
        run.saved_progress = report


def _finish(db: Database, runs: list[Run], keeps_history: bool) -> list[Run]:
    """Returns the runs that need a closer look."""
    claims: defaultdict[int, list[int]] = defaultdict(list)
    results = {}
    for run in runs:
        claims[run.claim.token].append(run.id)
        if run.result is not None:
            results[str(run.id)] = run.result
    if results and len({run.id for run in runs}) < len(runs):
        # A run that lost its job has ended beside the one that took over: keep their results apart.
        return [left for run in runs for left in _finish(db, [run], keeps_history)]
    missed, watched = outcomes.finish_if_owned(db, claims, results, keeps_history)
    for run in runs:
        if run.id not in missed:
            run.state = "succeeded"
            run.watched = watched
    return [run for run in runs if run.id in missed] if missed else []


def _entry(run: Run) -> dict[str, object]:
    entry: dict[str, object] = {"id": run.id, "claim": run.claim.token, "kind": "succeeded"}
    if outcome := run.outcome:
        entry |= {"kind": outcome.kind, "wait": outcome.wait, "error": outcome.error}
        if run.declaration is not None:
            entry["is_async"] = run.is_async
        if outcome.kind in ("retried", "snoozed"):
            entry["deaths"] = 0  # it has shown that it can run without killing its process
    return entry
