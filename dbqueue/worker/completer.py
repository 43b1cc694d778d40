"""Saving the outcomes of runs, as many at once as have ended meanwhile."""

import json
import logging
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import psycopg

from dbqueue.running.run import RETURNED, Run
from dbqueue.running.saving import save_outcomes
from dbqueue.store.connection import Connection
from dbqueue.worker.loop import Chore

log = logging.getLogger("dbqueue.worker")

# Told of runs whose outcomes are saved.
Observer: TypeAlias = Callable[[Sequence[Run]], None]

MOST_AT_ONCE = 2000
MOST_BYTES_AT_ONCE = 16 * 2**20


class Completer(Chore):
    """Holds each outcome until it is saved, through an outage of any length."""

    def __init__(self, keeps_history: bool) -> None:
        self.observers: list[Observer] = []
        self._keeps_history = keeps_history
        self._ended: deque[Run] = deque()
        self._saving: list[Run] = []
        self._on_caught_up: set[Callable[[], None]] = set()

    def add(self, run: Run) -> None:
        self._ended.append(run)
        if not self.woken:
            self.wake()

    def hand_back(self, runs: Sequence[Run]) -> None:
        for run in runs:
            run.outcome = RETURNED
            self.add(run)

    @property
    def is_empty(self) -> bool:
        return not (self._ended or self._saving or self.woken or self.due == math.inf)

    def unsaved(self) -> list[Run]:
        return [*list(self._ended), *list(self._saving)]  # copied at once: other threads add

    def is_behind(self, on_caught_up: Callable[[], None]) -> bool:
        """Whether claiming has to wait. Every unsaved job would run again after a crash."""
        self._on_caught_up.add(on_caught_up)
        if len(self._ended) < MOST_AT_ONCE:
            self._on_caught_up.discard(on_caught_up)
            return False
        return True

    def step(self, db: Connection) -> float:
        self._take()
        while self._on_caught_up:
            self._on_caught_up.pop()()
        runs = self._saving
        if not runs:
            return 60
        try:
            self._saving = save_outcomes(db, runs, self._keeps_history)
        except (psycopg.DataError, UnicodeError):
            _reduce_to_ascii(runs)
            raise
        if self._saving:
            runs = [run for run in runs if run.state is not None]
        for observer in self.observers:
            try:
                observer(runs)
            except Exception:
                log.exception("Reporting on finished jobs failed.")
        return 0 if self._ended else 0.05 if self._saving else 60

    def _take(self) -> None:
        ended, saving = self._ended, self._saving
        room = MOST_BYTES_AT_ONCE
        for _ in range(min(len(ended), max(MOST_AT_ONCE - len(saving), 100))):
            saving.append(run := ended.popleft())
            if run.result is not None and (room := room - len(run.result)) < 0:
                break


def _reduce_to_ascii(runs: Sequence[Run]) -> None:
    """A database that is not in UTF-8 has refused some text. That must not hold up the outcome."""
    for run in runs:
        run.progress = run.saved_progress
        if run.result is not None:  # JSON, where any character may be an escape
            run.result = "".join(c if c.isascii() else json.dumps(c)[1:-1] for c in run.result)
        if run.outcome and run.outcome.error:
            error = {
                name: value.encode("ascii", "replace").decode() if isinstance(value, str) else value
                for name, value in run.outcome.error.items()
            }
            run.outcome = replace(run.outcome, error=error)
