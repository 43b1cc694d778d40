"""Waiting for jobs to end. One thread and one connection serve all of a process's waits."""

import contextlib
import math
import os
import selectors
import socket
import threading
import time
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import psycopg

from dbqueue.durations import Duration, describe, seconds
from dbqueue.errors import JobFailed, JobNotFound, Timeout
from dbqueue.records import JobRecord
from dbqueue.settings import load_settings
from dbqueue.store import selections, workflows
from dbqueue.store.connection import Connection
from dbqueue.urls import conninfo

if TYPE_CHECKING:
    from dbqueue.app import App

# Another thread or process may be about to commit the job.
COMMIT_PATIENCE = 2.0
LINGER = 2.0
_ENDED = ("succeeded", "failed", "discarded", "cancelled")


@dataclass
class Wait:
    id: int
    timeout: float
    future: Future[Any] = field(default_factory=Future)
    began: float = field(default_factory=time.monotonic)
    registered: bool = False


class Waiter:
    def __init__(self, app: "App") -> None:
        self._app = app
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._waits: list[Wait] = []
        self._bell: socket.socket | None = None  # set while the thread runs

    def watch(self, id: int, timeout: Duration | None) -> Future[Any]:
        wait = Wait(id, math.inf if timeout is None else seconds(timeout, "timeout"))
        with self._lock:
            if self._bell is None:
                self._start()
            assert self._bell is not None
            self._waits.append(wait)
            with contextlib.suppress(BlockingIOError):
                self._bell.send(b".")
        return wait.future

    def _start(self) -> None:
        settings = load_settings()
        database = settings.direct_url or settings.resolve_database(self._app.database)
        db = Connection(conninfo(database), self._app.schema)
        self._bell, ear = socket.socketpair()
        self._bell.setblocking(False)
        threading.Thread(target=self._serve, args=(db, ear), name="waiter", daemon=True).start()

    def _serve(self, db: Connection, ear: socket.socket) -> None:
        idle_since = time.monotonic()
        with db, ear:
            while True:
                with self._lock:
                    waits = self._waits = [w for w in self._waits if not w.future.done()]
                    if waits:
                        idle_since = time.monotonic()
                    elif time.monotonic() - idle_since > LINGER and self._bell:
                        self._bell.close()
                        self._bell = None
                        return
                    waits = list(waits)
                try:
                    self._round(db, ear, waits)
                except Exception as error:
                    self._after_error(db, waits, error)

    def _round(self, db: Connection, ear: socket.socket, waits: list[Wait]) -> None:
        if not db.is_open and not db.is_pooled():
            db.listen("waiters")
        if waits:
            self._check(db, waits)
        connection = db.open()
        if list(connection.notifies(timeout=0)):
            return
        # A job that ended as its wait began was not announced, so young waits look again sooner.
        now = time.monotonic()
        pauses = [
            min(max(now - wait.began, 0.01), wait.began + wait.timeout - now)
            for wait in waits
            if not wait.future.done()
        ]
        with selectors.DefaultSelector() as selector:
            selector.register(ear, selectors.EVENT_READ)
            selector.register(connection.fileno(), selectors.EVENT_READ)
            if any(key.fileobj is ear for key, _ in selector.select(min([0.5, *pauses]))):
                ear.recv(65536)

    def _check(self, db: Connection, waits: list[Wait]) -> None:
        if new := {wait.id for wait in waits if not wait.registered}:
            workflows.await_ends(db, list(new))
        states = workflows.states_of(db, [wait.id for wait in waits])
        ended = [id for id, state in states.items() if state in _ENDED]
        rows = selections.read_jobs(db, ended) if ended else []
        records = {row[0]: JobRecord.from_row(self._app, row) for row in rows}
        for wait in waits:
            wait.registered = True
            with contextlib.suppress(InvalidStateError):  # its caller has given up
                try:
                    self._resolve(wait, states[wait.id], records.get(wait.id))
                except Exception as error:
                    wait.future.set_exception(error)
        if ended:
            workflows.stop_awaiting(db, ended)

    def _resolve(self, wait: Wait, state: str | None, job: JobRecord | None) -> None:
        waited = time.monotonic() - wait.began
        if state == "succeeded":
            wait.future.set_result(job.result if job else None)
        elif job is not None and job.state in _ENDED:
            raise JobFailed(job)
        elif state is None and waited >= min(wait.timeout, COMMIT_PATIENCE):
            raise JobNotFound(
                f"Job {wait.id} is not in the database. Commit the transaction that enqueued it "
                "before you wait. If that has ended, the job was rolled back or deleted."
            )
        elif waited >= wait.timeout:
            raise Timeout(f"Job {wait.id} is still {state} after {describe(wait.timeout)}.")

    def _after_error(self, db: Connection, waits: list[Wait], error: Exception) -> None:
        """Waits that have reached the database before ride out an outage. The others hear of it."""
        db.close()
        passing = isinstance(error, psycopg.OperationalError)
        for wait in waits:
            if not (passing and wait.registered and time.monotonic() - wait.began < wait.timeout):
                with contextlib.suppress(InvalidStateError):
                    wait.future.set_exception(error)
        time.sleep(0.2)
