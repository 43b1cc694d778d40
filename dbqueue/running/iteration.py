"""Working through many items in chunks, each committed together with its position."""

from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar

from sqlalchemy import Select, literal, tuple_

from dbqueue.arguments import pack_value, unpack_value
from dbqueue.errors import Interrupted, WrongType, WrongValue
from dbqueue.running.run import Run, drive
from dbqueue.running.steps import commit_checkpoint, read_checkpoint
from dbqueue.running.workspace import Workspace

T = TypeVar("T")


class Iteration(Generic[T]):
    def __init__(self, run: Run, name: str, source: Any, chunk: int, total: int | None) -> None:
        if type(chunk) is not int or chunk < 1:
            raise WrongValue("chunk must be a whole number from 1.")
        self._run = run
        self._name = name
        self._reader = _reader(run, source)
        self._chunk = chunk
        self._total = len(source) if total is None and isinstance(source, Sized) else total
        self._done: int | None = None  # items in the chunks so far; None before the first

    def __iter__(self) -> Iterator[T]:
        if self._run.is_async:
            raise WrongType("An `async def` job iterates with `async for`.")
        while items := drive(self._next_chunk()):
            yield from self._reporting(items)

    async def __aiter__(self) -> AsyncIterator[T]:
        while items := await self._next_chunk():
            for item in self._reporting(items):
                yield item

    def _reporting(self, items: Sequence[T]) -> Iterator[T]:
        run, total = self._run, self._total
        for done, item in enumerate(items, (self._done or 0) + 1):
            yield item
            self._done = done
            run.progress = (done, total, run.progress and run.progress[2])

    async def _next_chunk(self) -> Sequence[T]:
        if self._done is None:
            if not await self._resume():
                return []
        else:
            await self._checkpoint(finished=False)
            if self._run.stop is not None:
                raise Interrupted(self._run.stop.value)
        items = await self._reader.read(self._chunk)
        if not items:
            await self._checkpoint(finished=True)
        return items

    async def _resume(self) -> bool:
        """Returns whether anything is left."""
        saved = await self._run.io(read_checkpoint, self._run, self._name)
        place: Any = unpack_value(saved) if saved else {"done": 0, "key": None, "finished": False}
        self._done = place["done"]
        self._run.progress = (place["done"], self._total, None)
        if not place["finished"]:
            await self._reader.seek(place["done"], place["key"])
        return not place["finished"]

    async def _checkpoint(self, *, finished: bool) -> None:
        place = {"done": self._done, "key": self._reader.key, "finished": finished}
        text = pack_value(place, what=f"The key of {self._name!r}")
        await self._run.io(commit_checkpoint, self._run, self._name, text)


class _Reader(Protocol):
    key: list[Any] | None

    async def seek(self, position: int, key: list[Any] | None) -> None: ...
    async def read(self, size: int) -> Sequence[Any]: ...


def _reader(run: Run, source: Any) -> _Reader:
    if isinstance(source, Select):
        return _SelectReader(run, source)
    if isinstance(source, set | frozenset):
        raise WrongType("A set's order changes between processes. Iterate over sorted(...) of it.")
    if isinstance(source, AsyncIterable) and run.is_async:
        return _AsyncReader(source)
    if isinstance(source, Iterable):
        return _PlainReader(source)
    raise WrongType(f"iterate takes a select() or an iterable, not {type(source).__name__}.")


class _PlainReader:
    key: list[Any] | None = None

    def __init__(self, source: Iterable[Any]) -> None:
        self._items = iter(source)

    async def seek(self, position: int, key: object) -> None:
        deque(islice(self._items, position), maxlen=0)

    async def read(self, size: int) -> Sequence[Any]:
        return list(islice(self._items, size))


class _AsyncReader:
    key: list[Any] | None = None

    def __init__(self, source: AsyncIterable[Any]) -> None:
        self._items = aiter(source)

    async def seek(self, position: int, key: object) -> None:
        for _ in range(position):
            await anext(self._items, None)

    async def read(self, size: int) -> Sequence[Any]:
        items = []
        async for item in self._items:
            items.append(item)
            if len(items) == size:
                break
        return items


class _SelectReader:
    """Pages by primary key, so rows that come or go meanwhile shift nothing."""

    key: list[Any] | None = None

    def __init__(self, run: Run, source: Select[Any]) -> None:
        self._run = run
        self._columns = [c for table in source.columns_clause_froms for c in table.primary_key]
        if not self._columns:
            raise WrongValue("iterate needs a select from a table with a primary key.")
        unordered = source.order_by(None).limit(None).offset(None)
        self._select = unordered.order_by(*self._columns)
        if str(source) not in (str(unordered), str(self._select)):
            raise WrongValue("iterate goes by the primary key. Drop order_by, limit and offset.")
        described = source.column_descriptions
        self._width = len(described)
        self._is_model = self._width == 1 and described[0]["expr"] is described[0].get("entity")

    async def seek(self, position: int, key: list[Any] | None) -> None:
        self.key = key

    async def read(self, size: int) -> Sequence[Any]:
        return await self._run.io(self._read, size)

    def _read(self, size: int) -> Sequence[Any]:
        page = self._select.add_columns(*(c.label(None) for c in self._columns)).limit(size)
        if self.key is not None:
            last = (literal(part, c.type) for part, c in zip(self.key, self._columns, strict=True))
            page = page.where(tuple_(*self._columns) > tuple_(*last))
        result = Workspace.of(self._run).session.execute(page)
        frozen = (result.unique() if self._is_model else result).freeze()
        if rows := frozen().all():
            self.key = list(rows[-1][self._width :])
        if self._width == 1:
            return [row[0] for row in rows]
        return frozen().columns(*range(self._width)).all()
