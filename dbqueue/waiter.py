"""Waiting for jobs to end. One thread and one connection serve a process's waits on a database."""

import os
import selectors
import socket
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any, ClassVar

import psycopg

from dbqueue.durations import describe
from dbqueue.errors import JobNotFound, Timeout
from dbqueue.records import ENDED, JobRecord, pruned_result, result_or_failure
from dbqueue.store import selections, workflows
from dbqueue.store.connection import Connection

if TYPE_CHECKING:
    from dbqueue.app import App

COMMIT_PATIENCE = 2.0  # another thread or process may be about to commit the job
LONGEST_PAUSE = 1.0  # behind a pooler, nothing but polling tells of an end
LINGER = 2.0


@dataclass
class Wait:
    app: "App"
    id: int
    timeout: float
    future: Future[Any] = field(default_factory=Future)
    began: float = field(default_factory=monotonic)
    due: float = 0.0
    registered: bool = False


class Waiter:
    """Lives until it has had nothing to wait for for a while."""

    _living: ClassVar[dict[tuple[str, str], "Waiter"]]
    _lock: ClassVar[threading.Lock]

    @classmethod
    def watch(cls, conninfo: str, wait: Wait) -> Future[Any]:
        key = (conninfo, wait.app.schema)
        with cls._lock:
            waiter = cls._living.get(key) or cls._living.setdefault(key, cls(key))
            waiter._waits.append(wait)
            with suppress(BlockingIOError):
                waiter._bell.send(b".")
        return wait.future

    @classmethod
    def forget_all(cls) -> None:
        cls._living = {}
        cls._lock = threading.Lock()

    def __init__(self, key: tuple[str, str]) -> None:
        self._key = key
        self._db = Connection(*key)
        self._waits: list[Wait] = []
        self._connected = False
        self._busy_at = monotonic()
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)
        threading.Thread(target=self._serve, name="dbqueue-waiter", daemon=True).start()

    def _serve(self) -> None:
        with self._db, self._bell, self._ear:
            while (waits := self._open_waits()) is not None:
                try:
                    self._round(waits)
                except Exception as error:
                    self._after_error(waits, error)

    def _open_waits(self) -> list[Wait] | None:
        with self._lock:
            self._waits = [wait for wait in self._waits if not wait.future.done()]
            if self._waits:
                self._busy_at = monotonic()
            elif monotonic() - self._busy_at > LINGER:
                del self._living[self._key]
                return None
            return list(self._waits)

    def _round(self, waits: list[Wait]) -> None:
        db = self._db
        if not db.is_open and not db.is_pooled():
            db.listen("waiters")
        self._connected = True
        heard = {news.payload for news in db.open().notifies(timeout=0)}
        now = monotonic()
        if due := [wait for wait in waits if wait.due <= now or str(wait.id) in heard]:
            self._check(due)
            return
        with selectors.DefaultSelector() as selector:
            selector.register(self._ear, selectors.EVENT_READ)
            selector.register(db.open().fileno(), selectors.EVENT_READ)
            pause = min((wait.due - now for wait in waits), default=LINGER / 2)
            if any(key.fileobj is self._ear for key, _ in selector.select(pause)):
                self._ear.recv(65536)

    def _check(self, waits: list[Wait]) -> None:
        db = self._db
        if new := {wait.id for wait in waits if not wait.registered}:
            workflows.await_ends(db, list(new))
        fates = workflows.fates_of(db, list({wait.id for wait in waits}))
        ended = [id for id, fate in fates.items() if fate in ENDED or fate == "deleted"]
        rows = {row[0]: row for row in selections.read_jobs(db, ended)} if ended else {}
        for wait in waits:
            wait.registered = True
            job = JobRecord.from_row(wait.app, rows[wait.id]) if wait.id in rows else None
            with suppress(InvalidStateError):  # its caller has given up
                try:
                    self._resolve(wait, fates[wait.id], job)
                except psycopg.Error:
                    raise
                except Exception as error:
                    wait.future.set_exception(error)
        if ended:
            workflows.stop_awaiting(db, ended)

    def _resolve(self, wait: Wait, fate: str, job: JobRecord | None) -> None:
        waited = monotonic() - wait.began
        if job is not None and job.state in ENDED:
            wait.future.set_result(result_or_failure(job))
        elif fate == "succeeded":
            if workflows.result_was_pruned(self._db, wait.id):
                raise pruned_result(wait.id)
            wait.future.set_result(None)
        elif fate == "deleted":
            raise JobNotFound(f"There is no job {wait.id}. It was rolled back, deleted or pruned.")
        elif fate == "uncommitted" and waited >= min(wait.timeout, COMMIT_PATIENCE):
            raise JobNotFound(
                f"Job {wait.id} is not committed yet, so no worker can see it. "
                "Commit the transaction that enqueued it before you wait."
            )
        elif waited >= wait.timeout:
            raise Timeout(f"Job {wait.id} is still {fate} after {describe(wait.timeout)}.")
        # A job that ended as its wait began was not announced, so young waits look again sooner.
        wait.due = wait.began + min(waited + min(max(waited, 0.01), LONGEST_PAUSE), wait.timeout)

    def _after_error(self, waits: list[Wait], error: Exception) -> None:
        """Waits ride out an outage. Only those that could never connect hear of it at once."""
        self._db.close()
        was_connected, self._connected = self._connected, False
        passing = isinstance(
            error, psycopg.OperationalError | psycopg.errors.ReadOnlySqlTransaction
        )
        for wait in waits:
            in_time = monotonic() - wait.began < wait.timeout
            if not (passing and in_time and (wait.registered or was_connected)):
                with suppress(InvalidStateError):
                    wait.future.set_exception(error)
        sleep(0.2)


Waiter.forget_all()
os.register_at_fork(after_in_child=Waiter.forget_all)  # threads do not survive a fork
