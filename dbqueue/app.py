"""The app: the jobs that are declared, and what is the same for all of them."""

import importlib
import inspect
import re
from collections.abc import AsyncIterable, Callable, Iterable, Sequence
from contextvars import ContextVar
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack, overload

from dbqueue.batch import Batch, create_batch
from dbqueue.call import Call
from dbqueue.declaration import Declaration, Declared, checked_timeout
from dbqueue.durations import HOUR, Duration
from dbqueue.enqueue import enqueue_all
from dbqueue.errors import WrongType, WrongValue
from dbqueue.hooks import Hook, Hookable, Hooks
from dbqueue.job import Job
from dbqueue.options import listed
from dbqueue.records import JobRecord
from dbqueue.refs import JobRef, JobRefs
from dbqueue.retry import Retry, retry_rules
from dbqueue.schedules import Definition, Schedules, Timing
from dbqueue.selection import Filters, Selection, checked_id
from dbqueue.store import queues, selections
from dbqueue.store.caller import AsyncDb, Db, connect
from dbqueue.store.database import DEFAULT_SCHEMA, check_schema
from dbqueue.text import checked_name, checked_queue
from dbqueue.twins import twin

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession
    from sqlalchemy.orm import Session

    from dbqueue.urls import DatabaseName

P = ParamSpec("P")
R = TypeVar("R")


class App(Hookable):
    """Making an app and declaring jobs never connects to the database."""

    def __init__(
        self,
        database: "DatabaseName | None" = None,
        *,
        schema: str = DEFAULT_SCHEMA,
        imports: Iterable[str] = (),
        sessionmaker: "Callable[..., Session] | None" = None,
        async_sessionmaker: "Callable[..., AsyncSession] | None" = None,
        context: Iterable[ContextVar[Any]] = (),
        retry: Retry | Sequence[Retry] = (),
        timeout: Duration = 4 * HOUR,
        max_bytes: int = 2**20,
    ) -> None:
        self.database = database
        self.schema = check_schema(schema)
        self.imports = listed(imports)
        self.sessionmaker = sessionmaker
        self.async_sessionmaker = async_sessionmaker
        self.context: list[ContextVar[Any]] = listed(context)
        self.retry = retry_rules(retry)
        self.timeout = checked_timeout(timeout)
        self.max_bytes = max_bytes
        self.hooks = Hooks()
        self.process_hooks = Hooks()
        self.declarations: dict[str, Declaration] = {}  # by name and by alias
        self.definitions: dict[str, Definition] = {}
        self._groups: dict[tuple[type, str], object] = {}
        if isinstance(database, str) and re.fullmatch(r"[\w.-]+", database):
            raise WrongValue("App takes a database URL, not a name. Write App() for DATABASE_URL.")
        if type(max_bytes) is not int or max_bytes < 1:
            raise WrongValue("max_bytes must be a whole number of bytes, like 2**20.")
        if not all(
            maker is None or callable(maker) for maker in (sessionmaker, async_sessionmaker)
        ):
            raise WrongType("A sessionmaker is what makes sessions, like sessionmaker(engine).")
        names = {var.name for var in self.context if isinstance(var, ContextVar)}
        if len(names) != len(self.context):
            raise WrongType("context must be a list of ContextVars with different names.")

    # Declaring

    @overload
    def job(self, fn: Callable[P, R], /, **declared: Unpack[Declared]) -> Job[P, R]: ...
    @overload
    def job(self, /, **declared: Unpack[Declared]) -> Callable[[Callable[P, R]], Job[P, R]]: ...
    def job(self, fn: Callable[..., Any] | None = None, /, **declared: Unpack[Declared]) -> Any:
        """Declare a function as a job: `@app.job`, or `@app.job(queue="high", ...)`."""
        if fn is None:
            return lambda fn: self.job(fn, **declared)
        declaration = Declaration(self, fn, **declared)
        self._register(declaration)
        return Job(declaration)

    def schedule(
        self, name: str, when: str | timedelta, call: Call, **timing: Unpack[Timing]
    ) -> None:
        """Declare a recurring job. `when` is cron, a timedelta, or like "every day at 9am"."""
        if name in self.definitions:
            raise WrongValue(f"The schedule {name!r} is declared twice.")
        self.definitions[name] = Definition(name, when, call, **timing)

    def on_worker_start(self, hook: Hook) -> Hook:
        """Runs once in each worker process, before its first job."""
        self.process_hooks.setdefault("start", []).append(hook)
        return hook

    def on_worker_stop(self, hook: Hook) -> Hook:
        """Runs once in each worker process, after its last job."""
        self.process_hooks.setdefault("stop", []).append(hook)
        return hook

    def import_jobs(self) -> None:
        for module in self.imports:
            importlib.import_module(module)

    # In the caller's transaction

    def enqueue_all(self, db: Db, calls: Iterable[Call]) -> JobRefs:
        """Insert many calls in few round trips. The references come in the same order."""
        with connect(db, self.schema, "enqueue_all") as caller:
            return enqueue_all(self, caller, calls)

    def batch(
        self,
        db: Db,
        calls: Iterable[Call] | AsyncIterable[Call],
        *,
        name: str | None = None,
        on_success: Call | None = None,
        on_failure: Call | None = None,
        on_finish: Call | None = None,
    ) -> Batch:
        """Enqueue a group of calls, few in memory at a time. Each callback fires at most once."""
        name = None if name is None else checked_name(name, "A batch's name")
        callbacks = {"on_success": on_success, "on_failure": on_failure, "on_finish": on_finish}
        with connect(db, self.schema, "batch") as caller:
            return create_batch(self, caller, calls, name, callbacks)

    def get(self, db: Db, id: int | JobRef[Any]) -> JobRecord | None:
        """The job from either table, or None."""
        with connect(db, self.schema, "get") as caller:
            rows = selections.read_jobs(caller, [checked_id(id)])
        return JobRecord.from_row(self, rows[0]) if rows else None

    def jobs(
        self, db: "Db | AsyncDb", *, everything: bool = False, **filters: Unpack[Filters]
    ) -> Selection:
        """The jobs that match: iterate, count, cancel, retry, reschedule or delete them."""
        return Selection(self, db, everything, **filters)

    def schedules(self, db: "Db | AsyncDb") -> Schedules:
        """The stored schedules: list, add, remove, pause, resume or run them."""
        return Schedules(self, db)

    def pause(self, db: Db, queue: str) -> None:
        """Stop all workers from claiming the queue's jobs."""
        with connect(db, self.schema, "pause") as caller:
            queues.pause(caller, checked_queue(queue))

    def resume(self, db: Db, queue: str) -> None:
        with connect(db, self.schema, "resume") as caller:
            queues.resume(caller, checked_queue(queue))

    aenqueue_all = twin(enqueue_all)
    abatch = twin(batch)
    aget = twin(get)
    apause = twin(pause)
    aresume = twin(resume)

    def _register(self, declaration: Declaration) -> None:
        names = [declaration.name, *declaration.aliases]
        for name in names:
            other = self.declarations.get(name)
            if other is not None and not _is_declared_again(other.fn, declaration.fn):
                raise WrongValue(f"Two jobs are named {name!r}. Give one of them another name=.")
        for rule in (declaration.concurrency, declaration.rate):
            if rule is not None and rule.group is not None:
                terms = (rule.limit, getattr(rule, "window", None))
                if self._groups.setdefault((type(rule), rule.group), terms) != terms:
                    raise WrongValue(f"The jobs of the group {rule.group!r} must share one limit.")
        self.declarations.update(dict.fromkeys(names, declaration))


def _is_declared_again(*functions: Any) -> bool:
    """Whether both are one function, as when its module is imported a second time."""
    old, new = map(inspect.unwrap, functions)
    if old.__code__ is new.__code__:  # from a factory or a loop, perhaps over other values
        captured = [(f.__closure__, f.__defaults__, f.__kwdefaults__) for f in (old, new)]
        return captured[0] == captured[1]
    return len({(f.__code__.co_filename, f.__code__.co_firstlineno) for f in (old, new)}) == 1
