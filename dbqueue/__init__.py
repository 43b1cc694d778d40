"""Background jobs in Postgres, enqueued in your own transactions.

Names are imported on first use, so that a worker's supervisor runs without SQLAlchemy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dbqueue.errors import (
    Crashed,
    Discard,
    Error,
    Interrupted,
    JobFailed,
    JobNotFound,
    NotOwned,
    ResultUnavailable,
    RowGone,
    SetupError,
    Snooze,
    Timeout,
    UnknownJob,
    WrongType,
    WrongValue,
)
from dbqueue.flow import Concurrency, Rate, Unique
from dbqueue.retry import Retry, exponential, polynomial

_HOMES = {
    "App": "app",
    "Batch": "batch",
    "BatchStatus": "batch",
    "Call": "call",
    "Job": "job",
    "JobError": "records",
    "JobRecord": "records",
    "JobRef": "refs",
    "JobRefs": "refs",
    "PendingJob": "call",
    "Progress": "records",
    "RunningJob": "running.current",
    "Schedule": "schedules",
    "Selection": "selection",
    "Worker": "worker.embedded",
    "current": "running.current",
    "finished_jobs": "store.tables",
    "jobs": "store.tables",
    "metadata": "store.tables",
}

if TYPE_CHECKING:
    from dbqueue import migrate, testing
    from dbqueue import otel as otel
    from dbqueue import web as web
    from dbqueue.app import App
    from dbqueue.batch import Batch, BatchStatus
    from dbqueue.call import Call, PendingJob
    from dbqueue.job import Job
    from dbqueue.records import JobError, JobRecord, Progress
    from dbqueue.refs import JobRef, JobRefs
    from dbqueue.running.current import RunningJob, current
    from dbqueue.schedules import Schedule
    from dbqueue.selection import Selection
    from dbqueue.store.tables import finished_jobs, jobs, metadata
    from dbqueue.worker.embedded import Worker
else:

    def __getattr__(name: str) -> Any:
        if name in ("migrate", "otel", "testing", "web"):
            return import_module(f"dbqueue.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'dbqueue' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"dbqueue.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "App",
    "Batch",
    "BatchStatus",
    "Call",
    "Concurrency",
    "Crashed",
    "Discard",
    "Error",
    "Interrupted",
    "Job",
    "JobError",
    "JobFailed",
    "JobNotFound",
    "JobRecord",
    "JobRef",
    "JobRefs",
    "NotOwned",
    "PendingJob",
    "Progress",
    "Rate",
    "ResultUnavailable",
    "Retry",
    "RowGone",
    "RunningJob",
    "Schedule",
    "Selection",
    "SetupError",
    "Snooze",
    "Timeout",
    "Unique",
    "UnknownJob",
    "Worker",
    "WrongType",
    "WrongValue",
    "current",
    "exponential",
    "finished_jobs",
    "jobs",
    "metadata",
    "migrate",
    "polynomial",
    "testing",
]
