"""Every exception that dbqueue raises, and the two that a job raises to steer it."""

from collections.abc import Iterable
from datetime import timedelta
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dbqueue.records import JobRecord


class Error(Exception):
    """The base of dbqueue's errors."""


class WrongType(Error, TypeError):
    """A call had the wrong shape: a missing argument, or one of the wrong type."""


class WrongValue(Error, ValueError):
    """A value was of the right type, but cannot be used."""


class SetupError(Error):
    """The app, a setting, the database or its schema is not as it has to be."""


class UnknownJob(Error):
    """This release does not declare the job's name, or one of its parameters."""


class RowGone(Error):
    """The row of a model argument no longer exists."""


class Timeout(Error, TimeoutError):
    """An attempt ran past its job's `timeout`, or a wait past its own."""


class Crashed(Error):
    """The process that ran the job died."""


class NotOwned(Error):
    """The job was cancelled, deleted or given to another worker, so this run may not commit."""


class JobFailed(Error):
    """The awaited job failed, or was discarded or cancelled. `job` is its record."""

    def __init__(self, job: "JobRecord") -> None:
        ending = "failed" if job.state == "failed" else f"was {job.state}"
        cause = f": {job.errors[-1].type}: {job.errors[-1].message}" if job.errors else "."
        super().__init__(f"Job {job.id} ({job.name}) {ending}{cause}")
        self.job = job


class JobNotFound(Error):
    """The awaited job is not committed yet, or was rolled back or deleted."""


class ResultUnavailable(Error):
    """The job succeeded, but its return value could not be stored or is no longer kept."""


class Discard(Exception):
    """Raise in a job to end it without another attempt."""


class Snooze(Exception):
    """Raise in a job to run it again later, at no cost in attempts."""

    def __init__(self, wait: float | timedelta) -> None:
        super().__init__(wait)
        self.wait = wait


class Interrupted(BaseException):
    """Unwinds a job that was told to stop. `except Exception` does not swallow it."""


def suggestion(given: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    names = list(known)
    without_module = [name for name in names if name.endswith(f".{given}")]
    nearest = without_module or get_close_matches(given, names, n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
