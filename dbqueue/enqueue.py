"""Inserting calls in the caller's transaction."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from dbqueue.call import Call
from dbqueue.errors import WrongType
from dbqueue.origins import origin_of
from dbqueue.preparing import Prepared, is_plain, prepare, surely_fits
from dbqueue.refs import JobRef, JobRefs
from dbqueue.store import inserts
from dbqueue.store.caller import Caller
from dbqueue.store.unique import insert_unique_jobs

if TYPE_CHECKING:
    from dbqueue.app import App

JOBS_A_STATEMENT = 10_000
BYTES_A_STATEMENT = 8 * 2**20


def enqueue_one(app: "App", caller: Caller, call: Call) -> JobRef[Any]:
    args = call.packed
    if type(args) is str and len(args) <= surely_fits(app) and is_plain(app, call):
        id = inserts.insert_job(caller, call.options.new_job, args)
        return JobRef(app, id, False, origin_of(caller))
    chunk = Chunk(app, caller)
    chunk.add(prepare(app, caller, call))
    with caller.atomic() if chunk.special else nullcontext():
        chunk.insert()
    return JobRef(app, chunk.ids[0], chunk.duplicates[0], origin_of(caller))


def enqueue_all(app: "App", caller: Caller, calls: Iterable[Call]) -> JobRefs:
    """All or nothing: a call that is refused takes back those that were sent before it."""
    ids: list[int] = []
    duplicates: list[bool] = []
    pending = chunks(app, caller, calls)
    chunk = next(pending, None)  # so that a short list is checked before any SQL
    if chunk is None:
        return JobRefs()
    with caller.atomic():
        while chunk is not None:
            ids += chunk.insert()
            duplicates += chunk.duplicates
            try:
                chunk = next(pending, None)
            except Exception as error:
                if not inserts.is_database_error(error):
                    made = [id for id, twin in zip(ids, duplicates, strict=True) if not twin]
                    inserts.withdraw_jobs(caller, made)
                raise
    return JobRefs.on_first_use(app, ids, duplicates, origin_of(caller))


def chunks(
    app: "App", caller: Caller, calls: Iterable[Call], batch_id: int | None = None
) -> Iterator["Chunk"]:
    if not isinstance(calls, Iterable):
        raise WrongType(f"Expected a list of calls, or another iterable, not {calls!r:.60}.")
    chunk = Chunk(app, caller, batch_id)
    size = 0
    fits = surely_fits(app)
    plain = None  # the options that were last found to be so
    for call in calls:
        args = call.packed if type(call) is Call else None
        if (
            type(args) is str
            and len(args) <= fits
            and (call.options is plain or is_plain(app, call))
        ):
            plain = call.options
            chunk.jobs.append(plain.new_job)
            chunk.args.append(args)
        else:
            # A twin from outside would not count as a member, so members are never unique.
            prepared = prepare(app, caller, call, unique=batch_id is None)
            chunk.add(prepared)
            args = prepared.args
            size += len(prepared.job.get("meta", ""))
        size += len(args)
        if len(chunk.args) == JOBS_A_STATEMENT or size > BYTES_A_STATEMENT:
            yield chunk
            chunk = Chunk(app, caller, batch_id)
            size = 0
    if chunk.args:
        yield chunk


class Chunk:
    """The jobs of one INSERT."""

    ids: list[int]  # both in the order of the jobs, once they are inserted
    duplicates: list[bool]

    def __init__(self, app: "App", caller: Caller, batch_id: int | None = None) -> None:
        self.app = app
        self.caller = caller
        self.batch_id = batch_id
        self.jobs: list[inserts.NewJob] = []
        self.args: list[str] = []
        self.has_unique = False
        self.special: dict[int, Prepared] = {}  # by position: those with parents or hooks

    def add(self, prepared: Prepared) -> None:
        if prepared.options.after or prepared.pending:
            self.special[len(self.jobs)] = prepared
        self.has_unique |= "unique_key" in prepared.job
        self.jobs.append(prepared.job)
        self.args.append(prepared.args)

    def insert(self) -> list[int]:
        if self.has_unique:
            rows = insert_unique_jobs(self.caller, self.jobs, self.args)
            self.ids = [id for id, _ in rows]
            self.duplicates = [duplicate for _, duplicate in rows]
        else:
            self.ids = inserts.insert_jobs(self.caller, self.jobs, self.args, self.batch_id)
            self.duplicates = [False] * len(self.ids)
        if self.special:
            self._link_parents()
            self._run_hooks()
        return self.ids

    def _link_parents(self) -> None:
        edges = [
            {"job_id": self.ids[index], "position": position, column: parent}
            for index, prepared in self.special.items()
            for position, (column, parent) in enumerate(prepared.options.after)
        ]
        if edges:
            inserts.insert_dependencies(self.caller, edges)

    def _run_hooks(self) -> None:
        for index, prepared in self.special.items():
            if job := prepared.pending:
                job.id, job.duplicate = self.ids[index], self.duplicates[index]
                for hook in prepared.hooks.within(self.app.hooks, "after_enqueue"):
                    hook(job)
