"""Slots in which jobs run: threads for `def` jobs, and tasks on one loop for `async def` jobs."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import Context, copy_context
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar

from dbqueue.running.perform import perform
from dbqueue.running.run import Run

T = TypeVar("T")


class Pool(ABC):
    """Holds the runs that it is running, and those that wait for a slot."""

    is_async: bool

    def __init__(self, size: int, on_end: Callable[[Run], None]) -> None:
        self.size = size
        self.held: set[Run] = set()
        self.duration = (
            0.1  # of recent jobs. Slow until shown otherwise: then none is claimed ahead.
        )
        self.low_water = -1  # `on_room` is called when no more than this many are held
        self.on_room: Callable[[], None] = lambda: None
        self.context: Context = copy_context()  # each run gets a copy
        self._on_end = on_end

    @abstractmethod
    def submit(self, runs: list[Run]) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _take_waiting(self) -> list[Run]: ...

    def take_back(self) -> list[Run]:
        """Remove the runs that have not started."""
        runs = self._take_waiting()
        self.held.difference_update(runs)
        return runs

    def running(self) -> list[Run]:
        return [run for run in list(self.held) if run.began is not None]

    def _ended(self, run: Run, began: float) -> None:
        run.seconds = seconds = monotonic() - began
        self.duration += (seconds - self.duration) * 0.1
        self._on_end(run)  # first, so that a run is never in neither place
        self.held.discard(run)
        if len(self.held) <= self.low_water:
            self.on_room()


class ThreadPool(Pool):
    is_async = False

    def __init__(
        self, size: int, on_end: Callable[[Run], None], isolate: Callable[[Run], None] | None
    ) -> None:
        super().__init__(size, on_end)
        self.isolate = isolate
        self._waiting: SimpleQueue[Run | None] = SimpleQueue()
        self._threads = 0

    def submit(self, runs: list[Run]) -> None:
        self.held.update(runs)
        put = self._waiting.put
        for run in runs:
            put(run)
        while self._threads < min(self.size, len(self.held)):
            name = f"dbqueue-job-{self._threads + 1}"
            threading.Thread(target=self._work, name=name, daemon=True).start()
            self._threads += 1

    def close(self) -> None:
        for _ in range(self._threads):
            self._waiting.put(None)

    def _take_waiting(self) -> list[Run]:
        runs = []
        with suppress(Empty):
            while run := self._waiting.get_nowait():
                runs.append(run)
        return runs

    def _work(self) -> None:
        for run in iter(self._waiting.get, None):
            run.began = began = monotonic()
            if run.isolated and self.isolate:
                self.isolate(run)
            else:
                # For a `def` job the coroutine never suspends, so its first step is all of it.
                self.context.copy().run(next, perform(run).__await__(), None)
            self._ended(run, began)


class AsyncPool(Pool):
    is_async = True

    def __init__(
        self, size: int, on_end: Callable[[Run], None], loop: asyncio.AbstractEventLoop | None
    ) -> None:
        super().__init__(size, on_end)
        self._loop = loop
        self._owns_loop = loop is None
        self._waiting: deque[Run] = deque()
        self._tasks: dict[Run, asyncio.Task[None]] = {}  # the loop holds tasks only weakly

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """Started on first use: a worker with no async jobs has none."""
        if self._loop is None:
            self._loop = loop = _new_event_loop()
            threading.Thread(
                target=_run_loop, args=(loop,), name="dbqueue-async", daemon=True
            ).start()
        return self._loop

    def submit(self, runs: list[Run]) -> None:
        self.held.update(runs)
        self._waiting.extend(runs)
        self.loop.call_soon_threadsafe(self._fill)

    def cancel(self, run: Run) -> None:
        self.loop.call_soon_threadsafe(lambda: run.task and run.task.cancel())

    def wait_for(self, coroutine: Coroutine[Any, Any, T], timeout: float | None = None) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(timeout)

    def close(self) -> None:
        if self._loop is not None and self._owns_loop:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._owns_loop = False

    def _take_waiting(self) -> list[Run]:
        runs = []
        with suppress(IndexError):
            while True:
                runs.append(self._waiting.popleft())
        return runs

    def _fill(self) -> None:
        create_task = self.loop.create_task
        while self._waiting and len(self._tasks) < self.size:
            try:
                run = self._waiting.popleft()
            except IndexError:  # just taken back
                return
            self._tasks[run] = create_task(self._work(run), context=self.context.copy())

    async def _work(self, run: Run) -> None:
        run.began = began = monotonic()
        run.task = self._tasks[run]
        try:
            await perform(run)
        finally:
            run.task = None
            del self._tasks[run]
            self._ended(run, began)
            if self._waiting:
                self._fill()


def _new_event_loop() -> asyncio.AbstractEventLoop:
    import uvloop

    loop: asyncio.AbstractEventLoop = uvloop.new_event_loop()
    return loop


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A task that a job started may raise these, and they pass through the loop.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
            loop.close()
            return
