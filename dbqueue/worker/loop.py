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
LONGEST_PAUSE_AFTER_ERROR = 4.0  # less than others wait for a heartbeat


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
        self._db = db
        self._chores = chores
        self._patience = patience
        self._failing: dict[Chore, float] = {}  # with the pause after the last error
        self._waits_for_database = False
        self._step_began = math.inf
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"dbqueue-{name}", daemon=True)
        for chore in chores:
            chore.bell = self._bell

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def troubled(self) -> bool:
        """Whether a chore's last round failed, or its present one hangs."""
        return bool(self._failing) or monotonic() - self._step_began > self._patience

    def connect(self) -> None:
        """Before `start`, to spare the first job the wait. The loop itself deals with failure."""
        with suppress(psycopg.Error):
            self._db.open()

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
                    called = chore.woken and (last or chore not in self._failing)
                    if called or chore.due <= monotonic():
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
        self._step_began = monotonic()
        try:
            pause = chore.step(self._db)
        except BaseException as error:
            self._recover(chore, error)
        else:
            chore.due = min(chore.due, monotonic() + pause)
            self._failing.pop(chore, None)
            if self._waits_for_database and not self._failing:
                self._waits_for_database = False
                log.info("The %s loop works again.", self.name)
        finally:
            self._step_began = math.inf

    def _recover(self, chore: Chore, error: BaseException) -> None:
        if isinstance(error, psycopg.Error) and not self._db.is_open:
            if not self._waits_for_database and not self._stopping.is_set():
                reason = str(error).partition("\n")[0]
                log.warning("The %s loop waits for the database: %s", self.name, reason)
            self._waits_for_database = True
            self._failing[chore] = chore.due = 0
            self._stopping.wait(PAUSE_AFTER_ERROR)  # the other chores would fare no better
        else:
            log.error("%s raised, and starts again.", type(chore).__name__, exc_info=error)
            pause = 2 * self._failing.get(chore, 0) or PAUSE_AFTER_ERROR
            self._failing[chore] = pause = min(pause, LONGEST_PAUSE_AFTER_ERROR)
            chore.due = monotonic() + pause
