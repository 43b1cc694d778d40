"""What a job, and a hook, can ask of the attempt that is running."""

import asyncio
import json
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from sqlalchemy import Select
from sqlalchemy.orm import Session
from sqlalchemy.util.concurrency import in_greenlet

from dbqueue.batch import BATCH_KEY, Batch
from dbqueue.errors import Interrupted, WrongType, WrongValue
from dbqueue.records import pruned_result, read_meta, read_result
from dbqueue.running.iteration import Iteration
from dbqueue.running.run import Run, current_run, drive
from dbqueue.running.steps import take_step
from dbqueue.running.workspace import Workspace
from dbqueue.schedules import TICK_KEY
from dbqueue.store import workflows
from dbqueue.text import checked_name

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession

P = ParamSpec("P")
T = TypeVar("T")

_turns: ContextVar[asyncio.Lock] = ContextVar("dbqueue_turns")


def current() -> "RunningJob":
    """The job that is running here."""
    run = current_run.get(None)
    if run is None:
        raise WrongValue(
            "No job is running here. In a test, enqueue it and call dbqueue.testing.drain(...). "
            "A thread that a job starts needs contextvars.copy_context().run."
        )
    return run.job or job_of(run)


def job_of(run: Run) -> "RunningJob":
    if run.job is None:
        run.job = RunningJob(run)
    return run.job


class RunningJob:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._names: set[str] = set()
        self.id = run.id
        self.name = run.declaration.name if run.declaration else run.name
        self.queue = run.queue
        self.priority = run.row[0]
        self.attempt = run.attempt  # from 1

    def __repr__(self) -> str:
        return f"<RunningJob {self.id} {self.name}, attempt {self.attempt}>"

    @property
    def args(self) -> Mapping[str, Any]:
        """The given arguments by name. As they are stored, until or unless they are loaded."""
        values = self._run.values
        return json.loads(self._run.row[4]) if values is None else values

    @property
    def run_at(self) -> datetime:
        return datetime.fromtimestamp(self._run.row[1], UTC)

    @cached_property
    def meta(self) -> dict[str, Any]:
        return read_meta(self._run.extras.get("meta"))

    @property
    def tags(self) -> list[str]:
        return self._run.extras.get("tags") or []

    @property
    def scheduled_for(self) -> datetime | None:
        """The tick that a recurring job stands for, however late it runs."""
        tick = self.meta.get(TICK_KEY)
        return datetime.fromisoformat(tick).astimezone(UTC) if tick else None

    @property
    def batch(self) -> Batch | None:
        """The batch of which this job is a member, or a callback."""
        id = self._run.extras.get("batch_id") or self.meta.get(BATCH_KEY)
        return Batch(self._run.claim.host.app, id) if id else None

    @property
    def stopping(self) -> bool:
        """Whether the job is asked to stop: for a shutdown, its timeout, or a cancellation."""
        return self._run.stop is not None

    def raise_if_stopping(self) -> None:
        """Stop without counting as a success. After a shutdown the job runs again at no cost."""
        if self._run.stop is not None:
            raise Interrupted(self._run.stop.value)

    @property
    def session(self) -> Session:
        """Its open writes commit together with the job's completion."""
        if self._run.is_async and not in_greenlet():
            raise WrongType("An `async def` job uses `.async_session`, not `.session`.")
        return Workspace.of(self._run).session

    @property
    def async_session(self) -> "AsyncSession":
        """`session`, for an `async def` job."""
        session = Workspace.of(self._run).async_session
        if session is None:
            raise WrongType("A `def` job uses `.session`, not `.async_session`.")
        return session

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report how far the job is. It only notes the values: call it as often as you like."""
        self._run.progress = (float(done), None if total is None else float(total), message)

    @overload
    def step(
        self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Awaitable[T]: ...
    @overload
    def step(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    def step(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Commit `fn`'s writes with its result, which later attempts get without running it.

        In an `async def` job, await it.
        """
        self._unused(name)

        async def step() -> Any:
            try:
                return await take_step(self._run, name, fn, args, kwargs)
            except BaseException:
                self._names.remove(name)  # it left nothing behind, so the job may try it again
                raise

        return self._finish(step)

    @overload
    def iterate(
        self, name: str, source: Select[Any], chunk: int = 1000, total: int | None = None
    ) -> Iteration[Any]: ...
    @overload
    def iterate(
        self,
        name: str,
        source: Iterable[T] | AsyncIterable[T],
        chunk: int = 1000,
        total: int | None = None,
    ) -> Iteration[T]: ...
    def iterate(self, name: str, source: Any, chunk: int = 1000, total: int | None = None) -> Any:
        """Yield the items, and commit each chunk's writes with its position.

        A later attempt resumes a select by its primary key, and anything else by position.
        In an `async def` job, use `async for`.
        """
        return Iteration(self._run, self._unused(name), source, chunk, total)

    def parent_results(self) -> Any:
        """What the jobs in `after=` returned, in that order. In an `async def` job, await it."""
        return self._finish(lambda: self._run.io(self._read_parent_results))

    def _read_parent_results(self) -> list[Any]:
        workspace = Workspace.of(self._run)
        was_idle = not workspace.session.in_transaction()
        rows = workflows.parent_results(workspace.db, self.id)
        if was_idle:
            workspace.release()
        for id, *_, pruned in rows:
            if pruned:
                raise pruned_result(id)
        return [read_result(self._run.claim.host.app, name, text) for _, name, text, _ in rows]

    def _finish(self, work: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        """Run it now for a `def` job. An `async def` job fails if it forgets to await it."""
        run = self._run
        if not run.is_async:
            return drive(work())

        async def awaited() -> Any:
            run.unawaited_steps -= 1
            # Steps share the session, so gathered ones take turns. So do those inside a step.
            async with _turns.get(self._turn):
                outer = _turns.set(asyncio.Lock())
                try:
                    return await work()
                finally:
                    _turns.reset(outer)

        run.unawaited_steps += 1
        return awaited()

    @cached_property
    def _turn(self) -> asyncio.Lock:
        return asyncio.Lock()

    def _unused(self, name: str) -> str:
        if checked_name(name, "A step's name") in self._names:
            raise WrongValue(
                f"This attempt has used the name {name!r} already, and would skip the second use. "
                "Give each step and iteration a name of its own."
            )
        self._names.add(name)
        return name
