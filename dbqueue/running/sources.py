"""What a job can iterate over, and how each kind finds its place again."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Protocol

from sqlalchemy import Result, ScalarResult, Select, literal, tuple_
from sqlalchemy.ext.asyncio import AsyncResult, AsyncScalarResult
from sqlalchemy.orm import Query

from dbqueue.errors import WrongType, WrongValue
from dbqueue.running.run import Run
from dbqueue.running.workspace import Workspace

SKIPPED_AT_ONCE = 10_000


class Reader(Protocol):
    key: list[Any] | None

    async def seek(self, position: int, key: list[Any] | None) -> None: ...

    async def read(self, size: int) -> Any:
        """The next chunk: an iterable, or an async one."""


def reader_for(run: Run, source: Any) -> Reader:
    if isinstance(source, Select):
        return _SelectReader(run, source)
    if isinstance(source, set | frozenset):
        raise WrongType("A set's order changes between processes. Iterate over sorted(...) of it.")
    if isinstance(source, Query | Result | ScalarResult | AsyncResult | AsyncScalarResult):
        raise WrongType("A query's rows may shift between attempts. Pass its select() instead.")
    if isinstance(source, AsyncIterable) and run.is_async:
        return _AsyncReader(source)
    if isinstance(source, Iterable):
        return _PlainReader(run, source)
    raise WrongType(f"iterate takes a select() or an iterable, not {type(source).__name__}.")


class _PlainReader:
    """Never reads ahead: an item may be valid only until the next, as `groupby`'s are."""

    key: list[Any] | None = None

    def __init__(self, run: Run, source: Iterable[Any]) -> None:
        self._run = run
        self._items = iter(source)

    async def seek(self, position: int, key: object) -> None:
        for left in range(position, 0, -SKIPPED_AT_ONCE):
            deque(islice(self._items, min(left, SKIPPED_AT_ONCE)), maxlen=0)
            if self._run.is_async:
                await asyncio.sleep(0)  # other jobs share the event loop

    async def read(self, size: int) -> Iterable[Any]:
        return islice(self._items, size)


class _AsyncReader:
    key: list[Any] | None = None

    def __init__(self, source: AsyncIterable[Any]) -> None:
        self._items = aiter(source)

    async def seek(self, position: int, key: object) -> None:
        async for _ in self._take(position):
            pass

    async def read(self, size: int) -> AsyncIterator[Any]:
        return self._take(size)

    async def _take(self, size: int) -> AsyncIterator[Any]:
        with suppress(StopAsyncIteration):
            for _ in range(size):
                yield await anext(self._items)


class _SelectReader:
    """Pages by primary key, so rows that come or go meanwhile shift nothing."""

    key: list[Any] | None = None

    def __init__(self, run: Run, source: Select[Any]) -> None:
        self._run = run
        self._page: deque[tuple[Any, list[Any]]] = deque()
        self._columns = [c for table in source.columns_clause_froms for c in table.primary_key]
        if not self._columns:
            raise WrongValue("iterate needs a select from a table with a primary key.")
        unordered = source.order_by(None).limit(None).offset(None)
        self._select = unordered.order_by(*self._columns)
        if str(source) not in (str(unordered), str(self._select)):
            raise WrongValue("iterate goes by the primary key. Drop order_by, limit and offset.")
        selected = set(source.selected_columns)
        if str(source).startswith("SELECT DISTINCT") and not selected.issuperset(self._columns):
            raise WrongValue("iterate goes by the primary key, so distinct() has to select it.")
        described = source.column_descriptions
        self._width = len(described)
        self._is_model = self._width == 1 and described[0]["expr"] is described[0].get("entity")

    async def seek(self, position: int, key: list[Any] | None) -> None:
        self.key = key

    async def read(self, size: int) -> Iterator[Any]:
        if not self._page:  # or else the last chunk ended early
            await self._run.io(self._fetch, size)
        return self._rest_of_page()

    def _rest_of_page(self) -> Iterator[Any]:
        while self._page:
            item, self.key = self._page.popleft()
            yield item

    def _fetch(self, size: int) -> None:
        page = self._select.add_columns(*(c.label(None) for c in self._columns)).limit(size)
        if self.key is not None:
            last = (literal(part, c.type) for part, c in zip(self.key, self._columns, strict=True))
            page = page.where(tuple_(*self._columns) > tuple_(*last))
        workspace = Workspace.of(self._run)
        result = workspace.session.execute(page)
        frozen = (result.unique() if self._is_model else result).freeze()
        if not workspace.has_open_writes():  # FOR UPDATE counts as one, and keeps its locks
            workspace.release()  # the work on these rows may be slow, and need no connection
        keys = [list(row[self._width :]) for row in frozen()]
        items = frozen().scalars() if self._width == 1 else frozen().columns(*range(self._width))
        self._page.extend(zip(items, keys, strict=True))
