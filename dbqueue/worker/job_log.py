"""One line a job, written once its outcome is saved."""

import logging
from collections.abc import Sequence
from typing import Any

from dbqueue.durations import describe
from dbqueue.running.run import Run
from dbqueue.settings import Settings
from dbqueue.worker.logs import sole_handler

log = logging.getLogger("dbqueue.jobs")

_LEVELS = {"retried": logging.WARNING, "unknown": logging.WARNING, "failed": logging.ERROR}


class JobLog:
    def __init__(self, settings: Settings) -> None:
        self._with_arguments = settings.log_arguments

    def write(self, runs: Sequence[Run]) -> None:
        if log.isEnabledFor(logging.INFO):
            self._write_successes([run for run in runs if run.state == "succeeded"])
        for run in runs:
            if run.state != "succeeded":
                self._write_other(run)

    def _write_successes(self, runs: list[Run]) -> None:
        entries = (self._entry(run, "succeeded") for run in runs)
        if handler := sole_handler(log):
            handler.write_many(log.name, entries)
        else:
            for message, fields in entries:
                log.info("%s", message, extra={"fields": fields})

    def _write_other(self, run: Run) -> None:
        outcome = run.outcome
        kind = outcome.kind if outcome else "succeeded"
        if kind == "returned" and run.state != "cancelled" and (run.began is None or run.isolated):
            return  # it never started here
        if run.state in ("lost", "cancelled") or outcome is None:
            lost = run.state == "lost"
            message, fields = self._entry(
                run, "was no longer this worker's" if lost else "cancelled"
            )
            log.log(
                logging.WARNING if lost else logging.INFO, "%s", message, extra={"fields": fields}
            )
            return
        level = _LEVELS.get(kind, logging.INFO)
        if not log.isEnabledFor(level):
            return
        verb = {"retried": "raised", "unknown": "is unknown here", "returned": "was interrupted"}
        message, fields = self._entry(run, verb.get(kind, kind))
        if outcome.error:
            fields["error"] = outcome.error["type"]
            message += f": {outcome.error['type']}: {outcome.error['message']}"
            if kind in ("retried", "failed"):
                fields["traceback"] = outcome.error["traceback"]
        if outcome.wait is not None:
            fields["wait"] = round(outcome.wait, 3)
            message += f" (runs again in {describe(outcome.wait)})"
        log.log(level, "%s", message, extra={"fields": fields})

    def _entry(self, run: Run, verb: str) -> tuple[str, dict[str, Any]]:
        _, _, id, name, args, queue, attempt, _ = run.row
        fields = {
            "job_id": id,
            "job": name,
            "queue": queue,
            "attempt": attempt,
            "state": run.state,
            "seconds": run.seconds,
        }
        if self._with_arguments:
            fields["args"] = args = args[:2000]
            name = f"{name} {args}"
        took = f"{run.seconds * 1000:.1f} ms" if run.seconds < 1 else describe(run.seconds)
        again = f", attempt {attempt}" if attempt > 1 else ""
        return f"{name} #{id} [{queue}] {verb} in {took}{again}", fields
