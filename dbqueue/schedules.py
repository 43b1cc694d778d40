"""Recurring jobs: declaring them, managing them at run time, and firing their ticks."""

import builtins
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack
from zoneinfo import ZoneInfo

from dbqueue.call import Call
from dbqueue.errors import WrongType, WrongValue, suggestion
from dbqueue.preparing import prepare
from dbqueue.recurrence import Recurrence
from dbqueue.refs import JobRef
from dbqueue.store import inserts, schedules
from dbqueue.store.caller import AsyncDb, Caller, Db
from dbqueue.store.database import Database
from dbqueue.text import checked_name
from dbqueue.twins import BoundToDb, bound_twin

if TYPE_CHECKING:
    from dbqueue.app import App

# In a recurring job's meta: the tick that it stands for.
TICK_KEY = "_scheduled_for"
# With catch_up="none", a tick that is later than this counts as missed.
LATE = timedelta(seconds=10)
TICKS_A_ROUND = 100


class Timing(TypedDict, total=False):
    timezone: str | ZoneInfo
    catch_up: Literal["latest", "all", "none"]
    overlap: bool


class Definition:
    """A schedule before it is stored."""

    def __init__(
        self, name: str, when: str | timedelta, call: Call, **timing: Unpack[Timing]
    ) -> None:
        for option in timing.keys() - Timing.__annotations__:
            hint = suggestion(option, Timing.__annotations__)
            raise WrongType(f"A schedule has no option {option!r}.{hint}")
        self.name = checked_name(name, "A schedule's name")
        self.recurrence = Recurrence(when, timing.get("timezone", "UTC"))
        self.catch_up = str(catch_up := timing.get("catch_up", "latest")).strip().lower()
        self.overlap = timing.get("overlap", True)
        self.call = call
        if not isinstance(self.overlap, bool):
            raise WrongType(f"overlap must be True or False, not {self.overlap!r}.")
        if self.catch_up not in ("latest", "all", "none"):
            raise WrongValue(f"catch_up must be 'latest', 'all' or 'none', not {catch_up!r}.")
        if not isinstance(call, Call) or call.options.after or call.options.run_at:
            raise WrongValue("A schedule takes a call, `f.call(...)`, with no `after` or `run_at`.")

    def row(self, app: "App", caller: Caller | None = None) -> dict[str, object]:
        prepared = prepare(app, caller, self.call, unique=False)
        return {
            "name": self.name,
            "recurrence": self.recurrence.text,
            "timezone": self.recurrence.timezone,
            "catch_up": self.catch_up,
            "overlap": self.overlap,
            "job": {**prepared.job, "args": prepared.args},
        }


@dataclass(frozen=True)
class Schedule:
    """A schedule as it is stored."""

    name: str
    when: str
    timezone: str
    catch_up: str
    overlap: bool
    _job: str = field(repr=False)
    paused: bool
    next_at: datetime
    last_at: datetime | None
    last_job_id: int | None
    in_code: bool  # declared by a worker's code or settings, not added at run time
    in_force: bool  # false for one in code that no living worker declares
    held_back: bool  # it must not overlap, and its last job is unfinished

    @property
    def job(self) -> dict[str, Any]:
        """The name, queue and other fields of the jobs that it makes. `args` is JSON text."""
        job: dict[str, Any] = json.loads(self._job)
        return job

    @property
    def recurrence(self) -> Recurrence:
        return Recurrence(self.when, self.timezone)

    def due(self, now: datetime) -> tuple[list[datetime], datetime]:
        """The ticks to fire now, and the next one after them."""
        recurrence = self.recurrence
        following = recurrence.after(self.next_at)
        ticks = [self.next_at.astimezone(UTC)]  # in one zone, Python subtracts wall clocks
        if self.catch_up == "all" and self.overlap:
            while following <= now and len(ticks) < TICKS_A_ROUND:
                ticks.append(following)
                following = recurrence.after(following)
        elif following <= now:
            ticks, following = [recurrence.latest(now)], recurrence.after(now)
        missed = self.catch_up == "none" and now - ticks[0] > LATE
        return [] if missed or self.held_back else ticks, following


def enqueue_ticks(db: Database, ticks: Sequence[tuple[Schedule, datetime]]) -> list[int]:
    jobs = [schedule.job for schedule, _ in ticks]
    for job, (_, tick) in zip(jobs, ticks, strict=True):
        stamp = tick.astimezone(UTC).isoformat()
        job["meta"] = json.dumps(json.loads(job.get("meta", "{}")) | {TICK_KEY: stamp})
    args = [job.pop("args") for job in jobs]
    return inserts.insert_jobs(db, jobs, args) if jobs else []


class Schedules(BoundToDb):
    """The stored schedules, changed in the caller's transaction."""

    def __init__(self, app: "App", db: "Db | AsyncDb") -> None:
        super().__init__(db, app.schema)
        self._app = app

    def list(self) -> builtins.list[Schedule]:
        with self._connect("list") as db:
            return [Schedule(*row) for row in schedules.read_schedules(db)]

    def add(self, name: str, when: str | timedelta, call: Call, **timing: Unpack[Timing]) -> None:
        """Add a schedule, or redefine one that was added this way."""
        definition = Definition(name, when, call, **timing)
        with self._connect("add") as db, db.atomic():
            _refuse_if_in_code(Schedule(*row) for row in schedules.read_schedules(db, name))
            next_at = definition.recurrence.after(schedules.clock(db))
            schedules.save_schedules(db, [definition.row(self._app, db) | {"next_at": next_at}])

    def remove(self, name: str) -> None:
        with self._connect("remove") as db, db.atomic():
            _refuse_if_in_code([_locked(db, name)])
            schedules.delete_schedule(db, name)

    def pause(self, name: str) -> None:
        with self._connect("pause") as db, db.atomic():
            schedules.advance_schedules(db, [{"name": _locked(db, name).name, "paused": True}])

    def resume(self, name: str) -> None:
        """The ticks that fell into the pause are not made up for."""
        with self._connect("resume") as db, db.atomic():
            if (schedule := _locked(db, name)).paused:
                next_at = schedule.recurrence.after(schedules.clock(db))
                change = {"name": name, "paused": False, "next_at": next_at}
                schedules.advance_schedules(db, [change])

    def run(self, name: str) -> JobRef[Any]:
        """Enqueue the schedule's job now. Its next tick stays as it is."""
        with self._connect("run") as db, db.atomic():
            [id] = enqueue_ticks(db, [(_locked(db, name), now := schedules.clock(db))])
            schedules.advance_schedules(db, [{"name": name, "last_at": now, "last_job_id": id}])
        return JobRef(self._app, id)

    alist = bound_twin(list)
    aadd = bound_twin(add)
    aremove = bound_twin(remove)
    apause = bound_twin(pause)
    aresume = bound_twin(resume)
    arun = bound_twin(run)


def _locked(db: Database, name: str) -> Schedule:
    for row in schedules.read_schedules(db, checked_name(name, "A schedule's name")):
        return Schedule(*row)
    hint = suggestion(name, schedules.schedule_names(db))
    raise WrongValue(f"There is no schedule {name!r}.{hint}")


def _refuse_if_in_code(found: Iterable[Schedule]) -> None:
    for schedule in found:
        if schedule.in_code and schedule.in_force:
            raise WrongValue(
                f"The schedule {schedule.name!r} is declared in a worker's code or settings. "
                "Change it there, or pause it."
            )
