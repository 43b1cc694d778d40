"""One line a job, written once its outcome is saved, and the job's id on what the job logs."""

import logging
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from dbqueue.durations import describe
from dbqueue.running.run import Run, current_run
from dbqueue.settings import Settings
from dbqueue.text import printable
from dbqueue.worker.logs import indented, sole_handler

log = logging.getLogger("dbqueue.jobs")

LONGEST_ARGUMENTS = 2000

_WORDING = {
    "succeeded": (logging.INFO, "succeeded in"),
    "retried": (logging.WARNING, "raised after"),
    "failed": (logging.ERROR, "failed after"),
    "discarded": (logging.INFO, "was discarded after"),
    "cancelled": (logging.INFO, "was cancelled after"),
    "snoozed": (logging.INFO, "snoozed after"),
    "interrupted": (logging.INFO, "was interrupted after"),
    "unknown": (logging.WARNING, "is unknown here, and was put back after"),
    "lost": (logging.WARNING, "was no longer this worker's after"),
}
# Where errors quote a job's arguments: RowGone's key, and the values of SQLAlchemy's statement.
_QUOTED = re.compile(
    r"(?<=^\[parameters: ).*(?=\]$)|(?<=RowGone: )(\w+ )(?s:.*)(?= no longer exists\.$)",
    re.MULTILINE,
)


def outcome_of(run: Run) -> str | None:
    """How a saved run ended, in the word that logs and metrics use. None if it never started."""
    outcome = run.outcome
    if run.state == "cancelled":
        return "cancelled"
    if outcome is not None and outcome.kind == "returned" and (run.began is None or run.isolated):
        return None
    if run.state == "lost":
        return "lost"
    if outcome is None:
        return "succeeded"
    return "interrupted" if outcome.kind == "returned" else outcome.kind


@cache
def put_job_ids_on_records() -> None:
    """Every record gets a `job_id`, which is None outside a job.

    A record factory would not do: with one, a caller's own `extra={"job_id": ...}` raises.
    """
    make_record = logging.Logger.makeRecord

    def with_job_id(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        run = current_run.get(None)
        vars(record).setdefault("job_id", None if run is None else run.id)
        return record

    logging.Logger.makeRecord = with_job_id  # type: ignore[method-assign]


class JobLog:
    def __init__(self, settings: Settings) -> None:
        self._with_arguments = settings.log_arguments
        put_job_ids_on_records()

    def write(self, runs: Sequence[Run]) -> None:
        successes = [run for run in runs if run.state == "succeeded"]
        if successes and log.isEnabledFor(logging.INFO):
            self._write_successes(successes)
        if len(successes) < len(runs):
            for run in runs:
                if run.state != "succeeded" and (outcome := outcome_of(run)):
                    self._write_record(run, outcome)

    def _write_successes(self, runs: list[Run]) -> None:
        handler = sole_handler(log)
        if handler is None:
            for run in runs:
                self._write_record(run, "succeeded")
        elif handler.as_json:
            handler.write_objects(log.name, [self._entry(run, "succeeded") for run in runs])
        else:
            handler.write_messages([self._message(run, "succeeded") for run in runs])

    def _write_record(self, run: Run, outcome: str) -> None:
        level = _WORDING[outcome][0]
        if not log.isEnabledFor(level):
            return
        fields = self._entry(run, outcome)
        message, traceback = fields.pop("message"), None
        if run.outcome is not None and run.outcome.kind == outcome:
            if error := run.outcome.error:
                fields["error"] = error["type"]
                said = ": ".join(filter(None, [error["type"], error["message"]]))
                message += f": {printable(self._discreet(said))}"
                if outcome in ("retried", "failed"):
                    traceback = indented(self._discreet(error["traceback"]))
            if (wait := run.outcome.wait) is not None:
                fields["wait"] = round(wait, 3)
                message += f" (runs again in {describe(wait)})"
        record = log.makeRecord(log.name, level, __file__, 0, message, (), None, extra=fields)
        record.exc_text = traceback  # which every standard formatter appends
        log.handle(record)

    def _entry(self, run: Run, outcome: str) -> dict[str, Any]:
        _, _, id, name, args, queue, attempt, _ = run.row
        entry = {
            "message": self._message(run, outcome),
            "job_id": id,
            "job": name,
            "queue": queue,
            "attempt": attempt,
            "outcome": outcome,
            "state": run.state,
            "seconds": run.seconds,
        }
        if self._with_arguments:
            entry["arguments"] = args[:LONGEST_ARGUMENTS]
        return entry

    def _message(self, run: Run, outcome: str) -> str:
        _, _, id, name, args, queue, attempt, _ = run.row
        if self._with_arguments:
            name = f"{name} {args[:LONGEST_ARGUMENTS]}"
        took = f"{run.seconds * 1000:.1f} ms" if run.seconds < 1 else describe(run.seconds)
        again = f", attempt {attempt}" if attempt > 1 else ""
        return printable(f"{name} #{id} [{queue}] {_WORDING[outcome][1]} {took}{again}")

    def _discreet(self, text: str) -> str:
        """The job's `errors` keep the whole text."""
        return text if self._with_arguments else _QUOTED.sub(r"\1(hidden)", text)
