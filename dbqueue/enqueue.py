"""Inserting calls in the caller's transaction."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any

from dbqueue.call import Call
from dbqueue.errors import WrongType
from dbqueue.origins import origin_of
from dbqueue.preparing import Prepared, is_plain, prepare
from dbqueue.refs import JobRef
from dbqueue.store import inserts
from dbqueue.store.caller import Caller
from dbqueue.store.unique import insert_unique_jobs

if TYPE_CHECKING:
    from dbqueue.app import App

JOBS_A_STATEMENT = 10_000
BYTES_A_STATEMENT = 8 * 2**20


def enqueue_one(app: "App", caller: Caller, call: Call) -> JobRef[Any]:
    if is_plain(app, call):
        args: Any = call.packed
        id = inserts.insert_job(caller, call.options.new_job, args)
        return JobRef(app, id, False, origin_of(caller))
    chunk = Chunk(app, caller)
    chunk.add(prepare(app, caller, call))
    if not chunk.special:
        return chunk.insert()[0]
    with caller.atomic():
        return chunk.insert()[0]


def enqueue_all(app: "App", caller: Caller, calls: Iterable[Call]) -> list[JobRef[Any]]:
    """All or nothing: a call that is refused takes back those that were sent before it."""
    refs: list[JobRef[Any]] = []
    pending = chunks(app, caller, calls)
    chunk = next(pending, None)  # so that a short list is checked before any SQL
    if chunk is None:
        return refs
    with caller.atomic():
        while chunk is not None:
            refs += chunk.insert()
            try:
                chunk = next(pending, None)
            except Exception as error:
                if not inserts.is_database_error(error):
                    inserts.withdraw_jobs(caller, [ref.id for ref in refs if not ref.duplicate])
                raise
    return refs


def chunks(
    app: "App", caller: Caller, calls: Iterable[Call], batch_id: int | None = None
) -> Iterator["Chunk"]:
    if not isinstance(calls, Iterable):
        raise WrongType(f"Expected a list of calls, or another iterable, not {calls!r:.60}.")
    chunk = Chunk(app, caller, batch_id)
    size = 0
    for call in calls:
        if type(call) is Call and is_plain(app, call):
            args: Any = call.packed
            chunk.jobs.append(call.options.new_job)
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

    def insert(self) -> list[JobRef[Any]]:
        app = self.app
        rows: Iterable[Sequence[Any]]
        if self.has_unique:
            rows = insert_unique_jobs(self.caller, self.jobs, self.args)
        else:
            ids = inserts.insert_jobs(self.caller, self.jobs, self.args, self.batch_id)
            rows = zip(ids, repeat(False))
        origin = origin_of(self.caller)
        refs: list[JobRef[Any]] = [JobRef(app, id, duplicate, origin) for id, duplicate in rows]
        if self.special:
            self._link_parents(refs)
            self._run_hooks(refs)
        return refs

    def _link_parents(self, refs: list[JobRef[Any]]) -> None:
        edges = [
            {"job_id": refs[index].id, "position": position, column: parent}
            for index, prepared in self.special.items()
            for position, (column, parent) in enumerate(prepared.options.after)
        ]
        if edges:
            inserts.insert_dependencies(self.caller, edges)

    def _run_hooks(self, refs: list[JobRef[Any]]) -> None:
        for index, prepared in self.special.items():
            if job := prepared.pending:
                job.id, job.duplicate = refs[index].id, refs[index].duplicate
                for hook in prepared.hooks.within(self.app.hooks, "after_enqueue"):
                    hook(job)
