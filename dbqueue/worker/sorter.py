"""Sending async jobs that were enqueued by name, or by plain SQL, to the async slots."""

from dbqueue.app import App
from dbqueue.store.claiming import mark_async_jobs
from dbqueue.store.connection import Connection
from dbqueue.worker.loop import Chore
from dbqueue.worker.pools import Pool


class Sorter(Chore):
    """The claim for threads finds such jobs too, but only while a thread is free."""

    def __init__(self, app: App, threads: Pool) -> None:
        self._names = [name for name, each in app.declarations.items() if each.is_async]
        self._threads = threads
        self._seen: int | None = None

    def step(self, db: Connection) -> float:
        if not self._names:
            return 3600
        if len(self._threads.held) < self._threads.size:
            self._seen = None
        else:
            self._seen = mark_async_jobs(db, self._names, self._seen)
        return 0.5
