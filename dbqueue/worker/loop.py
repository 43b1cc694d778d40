"""A thread that does chores when they are due, and outlives their errors."""

import logging
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic

import psycopg

from dbqueue.store.connection import Connection

log = logging.getLogger("dbqueue.worker")

PAUSE_AFTER_ERROR = 0.5


class Chore(ABC):
    """`step` does one round, so that tests can call it. The other methods are for any thread."""

    due = 0.0
    woken = False
    bell: "SimpleQueue[None] | None" = None

    @abstractmethod
    def step(self, db: Connection) -> float:
        """Returns the seconds until the next round."""

    def wake(self) -> None:
        if not self.woken:
            self.woken = True
            self._ring()

    def wake_within(self, seconds: float) -> None:
        if (due := monotonic() + seconds) < self.due:
            self.due = due
            self._ring()

    def _ring(self) -> None:
        if self.bell is not None:
            self.bell.put(None)


class Backoff:
    """Growing pauses after news, to catch transactions that committed without announcing it."""

    def __init__(self, shortest: float, longest: float) -> None:
        self._shortest = shortest
        self._longest = longest
        self.reset()

    def reset(self) -> None:
        self._pause = self._shortest

    def next(self) -> float:
        pause = min(self._pause, self._longest)
        self._pause = pause * 4
        return pause


class Loop:
    def __init__(
        self, name: str, db: Connection, chores: Sequence[Chore], patience: float = 30
    ) -> None:
        self.name = name
        self.troubled = False  # its last round failed
        self._db = db
        self._chores = chores
        self._patience = patience
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"dbqueue-{name}", daemon=True)
        for chore in chores:
            chore.bell = self._bell

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        self._thread.start()

    def stop(self, wait: float = 0) -> None:
        """The loop ends after one more round of the chores that are due or woken."""
        self._stopping.set()
        self._bell.put(None)
        if wait and self.alive:
            self._thread.join(wait)

    def unstick(self) -> None:
        """TCP cannot tell a frozen server or proxy from a slow one, so give up on both."""
        since = self._db.busy_since
        if since is not None and monotonic() - since > self._patience:
            self._db.sever()

    def _run(self) -> None:
        with self._db:
            while True:
                last = self._stopping.is_set()
                while not self._bell.empty():
                    self._bell.get()
                for chore in self._chores:
                    if chore.woken or chore.due <= monotonic():
                        self._step(chore)
                if last:
                    return
                pause = min(chore.due for chore in self._chores) - monotonic()
                if pause > 0 and not self._stopping.is_set():
                    with suppress(Empty):
                        self._bell.get(timeout=min(pause, 60))

    def _step(self, chore: Chore) -> None:
        chore.woken = False
        chore.due = math.inf
        try:
            pause = chore.step(self._db)
        except BaseException as error:
            self._report(chore, error)
            chore.due = 0
            self._stopping.wait(PAUSE_AFTER_ERROR)
            return
        chore.due = min(chore.due, monotonic() + pause)
        if self.troubled and self._db.is_open:
            self.troubled = False
            log.info("The %s loop works again.", self.name)

    def _report(self, chore: Chore, error: BaseException) -> None:
        if not isinstance(error, psycopg.OperationalError | psycopg.errors.ReadOnlySqlTransaction):
            log.error("%s raised, and starts again.", type(chore).__name__, exc_info=error)
        elif not self.troubled and not self._stopping.is_set():
            reason = str(error).partition("\n")[0]
            log.warning("The %s loop waits for the database: %s", self.name, reason)
        self.troubled = True
