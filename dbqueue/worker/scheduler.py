"""Firing recurring jobs."""

import logging
from collections.abc import Callable, Mapping
from datetime import datetime
from time import monotonic
from typing import Any, cast

from dbqueue.app import App
from dbqueue.call import Call
from dbqueue.errors import Error, SetupError, suggestion
from dbqueue.schedules import Definition, Schedule, enqueue_ticks
from dbqueue.settings import ScheduleSettings
from dbqueue.store import schedules
from dbqueue.store.connection import Connection
from dbqueue.worker.loop import Chore

log = logging.getLogger("dbqueue.worker")

CHUNK = 1000
SKIP_UNREADABLE = 60.0


class Scheduler(Chore):
    """The worker that started last decides what a schedule is. When it goes, another takes over."""

    def __init__(
        self,
        app: App,
        worker: int,
        definitions: Mapping[str, Definition],
        on_ready: Callable[[], None],
    ) -> None:
        self._definitions = definitions
        self._rows = {
            name: _row(app, definition) | {"declared_by": worker}
            for name, definition in definitions.items()
        }
        self._undeclared = set(definitions)
        self._on_ready = on_ready
        self._adopt_at = 0.0
        self._unreadable: dict[str, float] = {}  # with the time to look at each again

    def step(self, db: Connection) -> float:
        if self._definitions and monotonic() >= self._adopt_at:
            abandoned = self._definitions.keys() & schedules.abandoned_schedules(db)
            names = sorted(self._undeclared | abandoned)
            for start in range(0, len(names), CHUNK):
                self._declare(db, names[start : start + CHUNK])
            self._adopt_at = monotonic() + 1
        self._unreadable = {name: at for name, at in self._unreadable.items() if at > monotonic()}
        next_in = schedules.seconds_to_next_tick(db, list(self._unreadable))
        if next_in is None or next_in > 0:
            return 1 if next_in is None else min(next_in, 1)
        with db.atomic():
            due = self._fire(db)
        self._on_ready()
        return 0 if due else 0.05  # another worker is firing them

    def _declare(self, db: Connection, names: list[str]) -> None:
        """One that an open transaction holds is left for later: waiting would stall all upkeep."""
        with db.atomic():
            free = set(names) - schedules.lock_schedules(db, names)
            now = schedules.clock(db)
            rows = [
                self._rows[name] | {"next_at": self._definitions[name].recurrence.after(now)}
                for name in free
            ]
            schedules.save_schedules(db, rows)
        self._undeclared -= free

    def _fire(self, db: Connection) -> int:
        rows = schedules.lock_due_schedules(db, CHUNK, list(self._unreadable))
        due = [Schedule(*row) for row in rows]
        now = schedules.clock(db)
        ticks: list[tuple[Schedule, datetime]] = []
        changes: dict[str, dict[str, object]] = {}
        for schedule in due:
            try:
                own, next_at = schedule.due(now)
            except Error as error:  # a newer release, or a newer list of zones, may understand it
                log.error("The schedule %r is left to other workers: %s", schedule.name, error)
                self._unreadable[schedule.name] = monotonic() + SKIP_UNREADABLE
            else:
                ticks += [(schedule, tick) for tick in own]
                changes[schedule.name] = {"name": schedule.name, "next_at": next_at}
        for (schedule, tick), id in zip(ticks, enqueue_ticks(db, ticks), strict=True):
            changes[schedule.name] |= {"last_at": tick, "last_job_id": id}
        schedules.advance_schedules(db, list(changes.values()))
        return len(due)


def all_definitions(app: App, settings: Mapping[str, ScheduleSettings]) -> dict[str, Definition]:
    """The schedules of the code and of the settings file."""
    definitions = dict(app.definitions)
    for name, given in settings.items():
        if name in definitions:
            raise SetupError(f"The schedule {name!r} is both in the code and in the settings.")
        try:
            definitions[name] = Definition(
                name,
                given.when,
                _call(app, given),
                timezone=given.timezone,
                catch_up=cast(Any, given.catch_up),  # Definition checks it
                overlap=given.overlap,
            )
        except Error as error:
            raise SetupError(f"The schedule {name!r} in the settings: {error}") from None
    return definitions


def _row(app: App, definition: Definition) -> dict[str, object]:
    try:
        return definition.row(app)
    except Error as error:
        raise SetupError(f"The schedule {definition.name!r}: {error}") from None


def _call(app: App, given: ScheduleSettings) -> Call:
    declaration = app.declarations.get(given.job)
    if declaration is None:
        raise SetupError(f"There is no job {given.job!r}.{suggestion(given.job, app.declarations)}")
    by_name = Call(given.job, given.args)
    assert isinstance(by_name.packed, str)
    declaration.codec.unpack(by_name.packed)  # a mistake shows now, not at the first tick
    options = declaration.options
    by_name.options = options.changed(queue=given.queue, priority=given.priority)
    return by_name
