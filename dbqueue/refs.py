"""A reference to a job that was enqueued."""

import asyncio
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from dbqueue.durations import Duration

if TYPE_CHECKING:
    from dbqueue.app import App

R = TypeVar("R", covariant=True)
T = TypeVar("T")


class JobRef(Generic[R]):
    """`duplicate` says that the job was waiting already, and no new one was made."""

    __slots__ = ("_app", "duplicate", "id")

    def __init__(self, app: "App", id: int, duplicate: bool = False) -> None:
        self._app = app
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
        future = self._app.waiter.watch(self.id, timeout)
        try:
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
        return await asyncio.wrap_future(self._app.waiter.watch(self.id, timeout))
