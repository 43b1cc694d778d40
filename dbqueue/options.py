"""How one job is to be enqueued: its queue, priority, time, labels and parents."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack

from dbqueue.arguments import pack_value
from dbqueue.durations import Duration, seconds
from dbqueue.errors import WrongType, WrongValue, suggestion
from dbqueue.refs import JobRef
from dbqueue.store.inserts import NewJob
from dbqueue.text import checked_name, checked_queue

if TYPE_CHECKING:
    from dbqueue.batch import Batch

Parent: TypeAlias = "JobRef[Any] | Batch | int"


class Changes(TypedDict, total=False):
    """What `f.set(...)` and `Call(...)` take. None leaves an option as it is."""

    queue: str | None
    priority: int | None
    wait: Duration | None
    run_at: datetime | None
    tags: Iterable[str] | None
    meta: Mapping[str, Any] | None
    after: "Parent | Iterable[Parent] | None"


@dataclass(frozen=True)
class Options:
    name: str
    is_async: bool = False
    queue: str = "default"
    priority: int = 0
    wait: float | None = None
    run_at: datetime | None = None
    tags: tuple[str, ...] = ()
    meta: Mapping[str, Any] = field(default_factory=dict)
    after: tuple[tuple[str, int], ...] = ()  # a column of `dependencies`, and an id

    def changed(self, **changes: Unpack[Changes]) -> "Options":
        values: dict[str, Any] = {}
        for option, value in changes.items():
            if option not in _CHECKS:
                raise WrongType(f"There is no option {option!r}.{suggestion(option, _CHECKS)}")
            if value is not None:
                values[option] = _CHECKS[option](value)
        if "wait" in values and "run_at" in values:
            raise WrongValue("Give either wait or run_at, not both.")
        if "wait" in values or "run_at" in values:
            values = {"wait": None, "run_at": None} | values
        return replace(self, **values)

    @cached_property
    def new_job(self) -> NewJob:
        """Only what differs from the table's defaults. Shared: copy it to change it."""
        fields = {
            "priority": self.priority,
            "is_async": self.is_async,
            "wait": self.wait,
            "run_at": self.run_at,
            "tags": list(self.tags),
            "meta": self.meta and pack_value(dict(self.meta), what=f"{self.name}: meta"),
            "blocked_by": self.after and "parents",
        }
        used = {name: value for name, value in fields.items() if value}
        return {"name": self.name, "queue": self.queue, **used}


def checked_time(value: object, what: str = "run_at") -> datetime:
    if not isinstance(value, datetime):
        raise WrongType(f"{what} must be a datetime, not {type(value).__name__}.")
    if value.utcoffset() is None:
        raise WrongValue(f"{what} needs a time zone, as in datetime.now(UTC): it is ambiguous.")
    if not 2 < value.year < 9998:
        raise WrongValue(f"{what} must lie between the years 3 and 9997.")
    return datetime.combine(value.date(), value.timetz()).astimezone(UTC)  # no subclass


def _priority(value: object) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise WrongType(f"priority must be an int, not {type(value).__name__}.")
    if not -(2**31) < value < 2**31:
        raise WrongValue("priority must fit 32 bits.")
    return int(value)


def _tags(value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(checked_name(tag, "A tag") for tag in listed(value)))


def _meta(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise WrongType("meta must be a dict with strings for keys.")
    return dict(value)


def _parents(value: Any) -> tuple[tuple[str, int], ...]:
    from dbqueue.batch import Batch

    parents = []
    for parent in listed(value):
        if isinstance(parent, Batch):
            parents.append(("parent_batch_id", parent.id))
        elif isinstance(parent, JobRef) or (type(parent) is int and 0 < parent < 2**63):
            parents.append(("parent_id", parent if isinstance(parent, int) else parent.id))
        else:
            raise WrongType(
                f"after takes what `enqueue` or `app.batch` returned, not {type(parent).__name__}."
            )
    return tuple(parents)


def listed(value: Any) -> list[Any]:
    """One thing or several, as a list."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


_CHECKS: dict[str, Any] = {
    "queue": checked_queue,
    "priority": _priority,
    "wait": lambda value: seconds(value, "wait"),
    "run_at": checked_time,
    "tags": _tags,
    "meta": _meta,
    "after": _parents,
}
