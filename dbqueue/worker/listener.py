"""Hearing of new jobs at once. Polling makes the queue correct, and this only makes it quick."""

import logging
from collections.abc import Callable
from time import monotonic

from dbqueue.store.connection import Connection
from dbqueue.worker.loop import Chore

log = logging.getLogger("dbqueue.worker")

QUIET = 5.0  # after this long it notifies itself, to find out whether it still hears


class Listener(Chore):
    def __init__(self, on_news: Callable[[str, str], None], is_direct: bool) -> None:
        self.listening = False
        self._on_news = on_news
        self._is_direct = is_direct
        self._heard_at = 0.0
        self._pinged = False
        self._explained = False

    def step(self, db: Connection) -> float:
        try:
            return self._listen(db)
        except BaseException:
            self.listening = False
            db.close()
            raise

    def _listen(self, db: Connection) -> float:
        if not db.is_open and not self._connect(db):
            return 60
        for notification in db.open().notifies(timeout=1):
            kind, _, queue = notification.payload.partition(":")
            self._on_news(kind, queue)
            self._heard_at = monotonic()
            self._pinged = False
            self.listening = True
        if monotonic() - self._heard_at < QUIET:
            return 0
        if not self._pinged:
            self._ping(db)
            return 0
        log.warning("The listener hears nothing, and reconnects. Polling finds jobs meanwhile.")
        self.listening = False
        db.close()
        return 0

    def _connect(self, db: Connection) -> bool:
        # Behind a pooler, LISTEN would stay on a server connection that other clients then get.
        if not self._is_direct and db.is_pooled():
            db.close()
            if not self._explained:
                log.info(
                    "Behind a pooler, jobs are found by polling. Set direct_url to wake at once."
                )
            self._explained = True
            return False
        db.listen("jobs")
        self._heard_at = monotonic()
        self._ping(db)
        self._on_news("all", "")  # whatever was announced while nobody listened
        return True

    def _ping(self, db: Connection) -> None:
        self._pinged = True
        db.notify("jobs", "ping:")
