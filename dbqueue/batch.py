"""A group of jobs, with callbacks for when it ends."""

from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy.util.concurrency import await_only, in_greenlet

from dbqueue.call import Call
from dbqueue.enqueue import chunks
from dbqueue.errors import JobNotFound, WrongType, WrongValue
from dbqueue.preparing import prepare
from dbqueue.store import selections, workflows
from dbqueue.store.caller import Caller, Db, connect
from dbqueue.twins import twin

if TYPE_CHECKING:
    from dbqueue.app import App

# In a callback's meta: the batch that it reports on.
BATCH_KEY = "_batch"


@dataclass(frozen=True)
class BatchStatus:
    id: int
    name: str | None
    total: int
    pending: int
    failed: int
    created_at: datetime
    failed_at: datetime | None
    finished_at: datetime | None
    succeeded_at: datetime | None
    cancelled_at: datetime | None

    @property
    def finished(self) -> int:
        """The members that succeeded, or were discarded, cancelled or deleted."""
        return self.total - self.pending - self.failed


@dataclass(frozen=True)
class Batch:
    """A reference to a batch. `dbqueue.Batch(app, id)` makes one from an id that you kept."""

    app: "App" = field(repr=False, compare=False)
    id: int

    def status(self, db: Db) -> BatchStatus:
        with connect(db, self.app.schema, "status") as caller:
            row = workflows.read_batch(caller, self.id)
        if row is None:
            raise JobNotFound(f"There is no batch {self.id}: it is uncommitted, or was pruned.")
        return BatchStatus(*row)

    def cancel(self, db: Db) -> int:
        """Cancel the unfinished members. `on_finish` still runs, and `on_success` never will."""
        with connect(db, self.app.schema, "cancel") as caller, caller.atomic():
            workflows.mark_batch_cancelled(caller, self.id)
            return selections.cancel(caller, {"batch": self.id})

    def retry(self, db: Db) -> int:
        """Run the failed members again."""
        with connect(db, self.app.schema, "retry") as caller:
            return selections.retry(caller, {"batch": self.id}, ["failed"])

    astatus = twin(status)
    acancel = twin(cancel)
    aretry = twin(retry)


def create_batch(
    app: "App",
    caller: Caller,
    calls: Iterable[Call] | AsyncIterable[Call],
    name: str | None,
    callbacks: Mapping[str, Call | None],
) -> Batch:
    members = _awaiting_each(calls) if isinstance(calls, AsyncIterable) else calls
    prepared = {
        kind: prepare(app, caller, call, unique=False)
        for kind, call in callbacks.items()
        if call is not None
    }
    if any(callback.options.after for callback in prepared.values()):
        raise WrongValue("A batch's callback cannot have `after`: it waits for the batch.")
    with caller.atomic():
        id = workflows.create_batch(caller, name)
        try:
            total = sum(len(chunk.insert()) for chunk in chunks(app, caller, members, id))
        except Exception:
            with suppress(Exception):  # the error may have aborted the transaction anyway
                workflows.withdraw_batch(caller, id)
            raise
        stored = {}
        for kind, callback in prepared.items():
            options = replace(callback.options, meta={**callback.options.meta, BATCH_KEY: id})
            stored[kind] = {**callback.job, **options.new_job, "args": callback.args}
        workflows.seal_batch(caller, id, total, stored)
    return Batch(app, id)


def _awaiting_each(calls: AsyncIterable[Call]) -> Iterator[Call]:
    if not in_greenlet():
        raise WrongType("An async iterable of calls needs `await app.abatch(...)`.")
    source = aiter(calls)
    with suppress(StopAsyncIteration):
        while True:
            yield await_only(anext(source))
