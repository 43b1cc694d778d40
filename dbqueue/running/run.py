"""The state of one attempt, from its claim to its saved outcome."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from sqlalchemy.util import greenlet_spawn

from dbqueue.declaration import Declaration
from dbqueue.store.claims import ClaimedRow

if TYPE_CHECKING:
    from dbqueue.running.current import RunningJob
    from dbqueue.running.host import Host
    from dbqueue.running.workspace import Workspace

T = TypeVar("T")

current_run: "ContextVar[Run]" = ContextVar("dbqueue_run")


class Stop(Enum):
    SHUTDOWN = "the worker is shutting down"
    TIMEOUT = "it ran past its timeout"
    TAKEN = "it was cancelled, deleted or given to another worker"


@dataclass(frozen=True, slots=True)
class Claim:
    """What the jobs of one claim share."""

    host: "Host"
    token: int
    at: float  # by the database's clock


@dataclass(frozen=True, slots=True)
class Outcome:
    """Any end but success. Only `retried` and `failed` cost an attempt."""

    kind: Literal["retried", "failed", "discarded", "snoozed", "unknown", "returned"]
    wait: float | None = None
    error: Mapping[str, Any] | None = None


RETURNED = Outcome("returned")


class Run:
    """Most runs need few of these, and the class's defaults cost an instance nothing."""

    extras: Mapping[str, Any] = MappingProxyType({})  # what `claim_jobs` returns for few jobs
    verdict: BaseException | None = None  # ends the attempt before the job's code runs
    start_by: float | None = None  # after this, its place in a rate's window has lapsed
    isolated = False  # another process is to run it

    began: float | None = None
    values: dict[str, Any] | None = None
    job: "RunningJob | None" = None
    workspace: "Workspace | None" = None
    task: "asyncio.Task[Any] | None" = None  # while it may be cancelled
    stop: Stop | None = None
    progress: tuple[Any, Any, Any] | None = None
    saved_progress: tuple[Any, Any, Any] | None = None
    unawaited_steps = 0

    seconds = 0.0
    result: str | None = None
    outcome: Outcome | None = None
    state: str | None = None  # once it is saved: the job's new state, or "lost"
    watched = False  # a child or a waiter may care about its end

    def __init__(self, row: ClaimedRow, claim: Claim, declaration: Declaration | None) -> None:
        self.row = row
        self.id = row[2]
        self.claim = claim
        self.declaration = declaration

    @property
    def name(self) -> str:
        return self.row[3]

    @property
    def queue(self) -> str:
        return self.row[5]

    @property
    def attempt(self) -> int:
        return self.row[6]

    @property
    def waited(self) -> float:
        """The seconds from when it was due to when it was claimed."""
        return self.claim.at - self.row[1]

    @property
    def is_async(self) -> bool:
        return self.declaration is not None and self.declaration.is_async

    async def io(self, work: Callable[..., T], *args: object) -> T:
        """Call sync code that may use the job's session, without blocking an event loop."""
        return await greenlet_spawn(work, *args) if self.is_async else work(*args)


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends: that is how a `def` job takes the shared run path."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        value: T = done.value
        return value
    coroutine.close()
    raise RuntimeError("A `def` job cannot await. Declare it with `async def`.")
