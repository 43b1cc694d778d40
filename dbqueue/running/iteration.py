"""Working through many items in chunks, each committed together with its position."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sized
from typing import Any, Generic, TypeVar

from sqlalchemy import event
from sqlalchemy.orm import Session, SessionTransaction

from dbqueue.arguments import pack_value, unpack_value
from dbqueue.errors import Interrupted, WrongType, WrongValue
from dbqueue.running.run import Run, drive
from dbqueue.running.sources import reader_for
from dbqueue.running.steps import commit_checkpoint, read_checkpoint
from dbqueue.running.workspace import Workspace

T = TypeVar("T")


class Iteration(Generic[T]):
    """As with a file, a second loop over it goes on where the first one stopped."""

    def __init__(self, run: Run, name: str, source: Any, chunk: int, total: int | None) -> None:
        if type(chunk) is not int or chunk < 1:
            raise WrongValue("chunk must be a whole number from 1.")
        if total is not None and type(total) is not int:
            raise WrongType(f"total must be a whole number, not {type(total).__name__}.")
        self._run = run
        self._name = name
        self._reader = reader_for(run, source)
        self._chunk = chunk
        self._total = len(source) if total is None and isinstance(source, Sized) else total
        self._session = Workspace.of(run).session
        self._done = 0
        self._saved: int | None = None  # `_done` at the last checkpoint; None before the first read
        self._report: tuple[int, int | None, None] | None = None
        self._earlier_work: SessionTransaction | None = None  # open since before the current item
        self._lost_work = False
        self._committed = False
        self._items = self._loop()
        self._async_items = self._async_loop()

    def __iter__(self) -> Iterator[T]:
        if self._run.is_async:
            raise WrongType("An `async def` job iterates with `async for`.")
        return self._items

    def __aiter__(self) -> AsyncIterator[T]:
        if not self._run.is_async:
            raise WrongType("A `def` job iterates with a plain `for`.")
        return self._async_items

    def _loop(self) -> Iterator[T]:
        while (items := drive(self._next_chunk())) is not None:
            for item in items:
                yield item
                if self._count():
                    break

    async def _async_loop(self) -> AsyncIterator[T]:
        while (items := await self._next_chunk()) is not None:
            async for item in items if isinstance(items, AsyncIterable) else _as_async(items):
                yield item
                if self._count():
                    break

    def _count(self) -> bool:
        """An item is done. Returns whether the job committed, so that the position must follow."""
        if self._lost_work:
            raise WrongValue(
                f"A rollback inside {self._name!r} has undone the chunk's earlier items too. "
                "To undo one item's writes, make them in `with session.begin_nested():`."
            )
        self._earlier_work = self._session.get_transaction()
        self._done += 1
        if self._run.progress is self._report:  # or else the job reports for itself
            self._run.progress = self._report = (self._done, self._total, None)
        return self._committed

    async def _next_chunk(self) -> Any:
        if not await (self._resume() if self._saved is None else self._checkpoint()):
            return None
        items = await self._reader.read(self._chunk)
        self._committed = False
        return items

    async def _checkpoint(self) -> bool:
        """Returns whether to read on, as `_resume` does."""
        finished = self._done == self._saved
        place = {"done": self._done, "key": self._reader.key, "finished": finished}
        text = pack_value(place, what=f"The key of {self._name!r}")
        await self._run.io(commit_checkpoint, self._run, self._name, text)
        self._saved = self._done
        if finished:
            self._watch_session(event.remove)
        elif self._run.stop is not None:
            raise Interrupted(self._run.stop.value)
        return not finished

    async def _resume(self) -> bool:
        saved = await self._run.io(read_checkpoint, self._run, self._name)
        place: Any = unpack_value(saved) if saved else {"done": 0, "key": None, "finished": False}
        self._done = self._saved = place["done"]
        self._run.progress = self._report = (self._done, self._total, None)
        if place["finished"]:
            return False
        await self._reader.seek(self._done, place["key"])
        self._watch_session(event.listen)
        return True

    def _watch_session(self, switch: Callable[..., None]) -> None:
        switch(self._session, "after_commit", self._note_commit)
        switch(self._session, "after_soft_rollback", self._note_rollback)

    def _note_commit(self, session: Session) -> None:
        self._committed |= not session.in_nested_transaction()

    def _note_rollback(self, _: Session, transaction: SessionTransaction) -> None:
        self._lost_work |= transaction is self._earlier_work


async def _as_async(items: Iterable[T]) -> AsyncIterator[T]:
    for item in items:
        yield item
