"""A job as it is stored, read from either table."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from dbqueue.arguments import unpack_value
from dbqueue.errors import Error, JobFailed, ResultUnavailable

if TYPE_CHECKING:
    from dbqueue.app import App

# Stands where a return value could not be stored, before the reason. Real values are stored
# without such a space, so none can be mistaken for it.
UNSTORABLE = '{"$unstorable": '

ENDED = ("succeeded", "failed", "discarded", "cancelled")


class Progress(NamedTuple):
    done: float
    total: float | None = None
    message: str | None = None


@dataclass(frozen=True)
class JobError:
    """What ended one attempt."""

    type: str
    message: str
    at: datetime
    attempt: int | None = None
    worker: str | None = None
    traceback: str | None = None


@dataclass(frozen=True)
class JobRecord:
    id: int
    name: str
    args: dict[str, Any]  # as stored: dates are strings, and models are keys
    queue: str
    priority: int
    state: str
    attempts: int
    run_at: datetime
    enqueued_at: datetime
    started_at: datetime | None
    finished_at: datetime | None  # also of a failed job
    meta: dict[str, Any]
    tags: list[str]
    batch_id: int | None
    errors: list[JobError]
    worker_id: int | None
    blocked_by: str | None  # concurrency, rate or parents
    progress: Progress | None
    args_json: str = field(repr=False)
    result_json: str | None = field(repr=False)
    _app: "App" = field(repr=False, compare=False)

    @property
    def result(self) -> Any:
        """The return value, typed if the job is declared here. None until the job succeeds."""
        return read_result(self._app, self.name, self.result_json)

    @classmethod
    def from_row(cls, app: "App", row: Sequence[Any]) -> "JobRecord":
        id, name, args, queue, priority, state, attempts, run_at, enqueued_at, started_at = row[:10]
        meta, tags, batch_id, errors, worker_id, blocked_by, finished_at, result = row[10:18]
        done, total, message = row[18:]
        return cls(
            *(id, name, _plain(args), queue, priority, state, attempts),
            *(run_at, enqueued_at, started_at, finished_at),
            meta=read_meta(meta),
            tags=tags or [],
            batch_id=batch_id,
            errors=[_error(**entry) for entry in json.loads(errors)] if errors else [],
            worker_id=worker_id,
            blocked_by=blocked_by,
            progress=None if done is None else Progress(_whole(done), _whole(total), message),
            args_json=args,
            result_json=result,
            _app=app,
        )


def read_result(app: "App", name: str, text: str | None) -> Any:
    if text is None:
        return None
    if text.startswith(UNSTORABLE):
        raise ResultUnavailable(json.loads(text)["$unstorable"])
    declaration = app.declarations.get(name)
    if declaration is not None:
        return declaration.codec.unpack_result(text)
    return unpack_value(text)


def result_or_failure(job: JobRecord) -> Any:
    """What a wait gives for a job that has ended."""
    if job.state != "succeeded":
        raise JobFailed(job)
    return job.result


def pruned_result(id: int) -> ResultUnavailable:
    return ResultUnavailable(
        f"Job {id} succeeded, but its result has been pruned or deleted. Raise keep_finished."
    )


def read_meta(text: str | None) -> dict[str, Any]:
    try:
        meta = unpack_value(text) if text else {}
    except Error:
        meta = _plain(text or "")
    return meta if isinstance(meta, dict) else {}


def _plain(text: str) -> dict[str, Any]:
    try:
        values: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError):  # a hand-written row past Python's limits
        return {}
    return values


def _error(at: str, **entry: Any) -> JobError:
    return JobError(at=datetime.fromisoformat(at), **entry)


def _whole(number: Any) -> Any:
    return int(number) if number is not None and number.is_integer() else number
