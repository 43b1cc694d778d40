"""A reference to a job that was enqueued."""

import asyncio
import math
from collections import UserList
from collections.abc import Callable, Coroutine
from concurrent import futures
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

from sqlalchemy.util import greenlet_spawn

from dbqueue.durations import Duration, seconds
from dbqueue.errors import Timeout
from dbqueue.origins import Origin, where_to_wait
from dbqueue.records import ENDED, JobRecord, result_or_failure

if TYPE_CHECKING:
    from dbqueue.app import App

R = TypeVar("R", covariant=True)
T = TypeVar("T")

# How long past its timeout a wait lets the database take to answer.
GRACE = 2.0


class JobRef(Generic[R]):
    """`duplicate` says that the job was waiting already, and no new one was made."""

    __slots__ = ("_app", "_origin", "duplicate", "id")

    def __init__(
        self, app: "App", id: int, duplicate: bool = False, origin: Origin | None = None
    ) -> None:
        self._app = app
        self._origin = origin
        self.id = id
        self.duplicate = duplicate

    def __repr__(self) -> str:
        return f"<JobRef {self.id}{', a duplicate' if self.duplicate else ''}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JobRef) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    @overload
    def wait(self: "JobRef[Coroutine[Any, Any, T]]", timeout: Duration | None = None) -> T: ...
    @overload
    def wait(self, timeout: Duration | None = None) -> R: ...
    def wait(self, timeout: Duration | None = None) -> Any:
        """After the commit: the job's return value. Raises JobFailed if it did not succeed."""
        if job := self._drained():
            return result_or_failure(job)
        future, patience = self._watch(timeout)
        try:
            if not futures.wait([future], patience).done:
                raise self._unanswered()
            return future.result()
        finally:
            future.cancel()

    @overload
    async def wait_async(
        self: "JobRef[Coroutine[Any, Any, T]]", timeout: Duration | None = None
    ) -> T: ...
    @overload
    async def wait_async(self, timeout: Duration | None = None) -> R: ...
    async def wait_async(self, timeout: Duration | None = None) -> Any:
        """`wait`, without blocking the event loop."""
        if job := await greenlet_spawn(self._drained):
            return result_or_failure(job)
        watched, patience = self._watch(timeout)
        future = asyncio.wrap_future(watched)
        try:
            await asyncio.wait([future], timeout=patience)
            if not future.done():
                raise self._unanswered()
            return future.result()
        finally:
            future.cancel()

    def _watch(self, timeout: Duration | None) -> tuple[futures.Future[Any], float | None]:
        from dbqueue.waiter import Wait, Waiter

        wait = Wait(
            self._app, self.id, math.inf if timeout is None else seconds(timeout, "timeout")
        )
        future = Waiter.watch(where_to_wait(self._app, self._origin), wait)
        return future, None if timeout is None else wait.timeout + GRACE

    def _drained(self) -> JobRecord | None:
        """The job, if it has ended inside a test's transaction."""
        session = self._origin and self._origin.drained_session()
        job = self._app.get(session, self.id) if session else None
        return job if job and job.state in ENDED else None

    def _unanswered(self) -> Timeout:
        return Timeout(f"The database has not said in time whether job {self.id} has ended.")


class JobRefs(UserList[JobRef[Any]]):
    """A list of refs. Few callers read it, and filling it is a tenth of `enqueue_all`'s time."""

    _make: Callable[[], list[JobRef[Any]]]

    @classmethod
    def on_first_use(
        cls, app: "App", ids: list[int], duplicates: list[bool], origin: Origin
    ) -> Self:
        refs = cls.__new__(cls)
        refs._make = lambda: list(map(JobRef, repeat(app), ids, duplicates, repeat(origin)))
        return refs

    @cached_property
    def data(self) -> list[JobRef[Any]]:  # type: ignore[override]
        return self._make()

    def __copy__(self) -> Self:
        return self.copy()  # UserList's own looks for `data` where it may not be yet
