"""The dashboard's way to the database: a few connections, and a cache that all visitors share."""

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, TypeVar

import psycopg

from dbqueue.app import App
from dbqueue.settings import load_settings
from dbqueue.store.reports import Reader
from dbqueue.urls import conninfo

P = ParamSpec("P")
T = TypeVar("T")

CONNECTIONS = 4
# An answer is kept for this many times its cost, so a slow one is asked for less often.
KEEP_FACTOR, SHORTEST_KEEP, LONGEST_KEEP = 100, 1.0, 5.0


@dataclass
class _Answer:
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: Any = None
    expires: float = 0.0


class Source:
    def __init__(self, app: App) -> None:
        # Without declarations, a name means that name alone: a change hits only what was shown.
        self.app = App(schema=app.schema)
        self._host = app
        self._idle: list[Reader] = []
        self._seats = threading.Semaphore(CONNECTIONS)
        self._answers: dict[object, _Answer] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, _close, self._idle)

    @contextmanager
    def connection(self) -> Iterator[Reader]:
        with self._seats:
            with self._lock:
                db = self._idle.pop() if self._idle else self._new_reader()
            try:
                if db.is_open:
                    with suppress(psycopg.OperationalError):
                        db.now()  # one that broke while idle closes here, and opens again
                yield db
            finally:
                self._idle.append(db)

    def shared(
        self, report: Callable[Concatenate[Reader, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """A recent answer. Of those who ask at once, one reads and the rest wait for it."""
        answer = self._answer((report, repr((args, kwargs))))
        with answer.lock:
            if answer.expires < time.monotonic():
                with self.connection() as db:
                    began = time.monotonic()
                    answer.value = report(db, *args, **kwargs)
                keep = KEEP_FACTOR * (time.monotonic() - began)
                answer.expires = time.monotonic() + min(max(keep, SHORTEST_KEEP), LONGEST_KEEP)
            value: T = answer.value
            return value

    def forget(self) -> None:
        """After a change, so that the next page shows it."""
        with self._lock:
            self._answers = {}

    def _answer(self, key: object) -> _Answer:
        with self._lock:
            now = time.monotonic()
            self._answers = {
                known: answer
                for known, answer in self._answers.items()
                if answer.expires > now or answer.lock.locked() or known == key
            }
            return self._answers.setdefault(key, _Answer())

    def _new_reader(self) -> Reader:
        database = self._host.database or load_settings().resolve_database()
        return Reader(conninfo(database), self.app.schema, "dbqueue web")


def _close(connections: list[Reader]) -> None:
    for connection in connections:
        connection.close()
