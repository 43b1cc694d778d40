"""Uniqueness, concurrency limits and rate limits, as a job declares them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from dbqueue.durations import Duration, seconds
from dbqueue.errors import WrongValue
from dbqueue.text import checked_name

# A format string over the arguments, or a function of them.
Key: TypeAlias = str | Callable[..., object]


@dataclass(frozen=True)
class Unique:
    """At most one job that has not started, for the same arguments or the same `key`.

    With `replace` the waiting job takes the newer arguments and time. `debounce` does the same and
    waits that long after each enqueue, though no longer than `max_wait` after the first.
    """

    key: Key | None = None
    replace: bool = False
    debounce: Duration | None = None
    max_wait: Duration | None = None

    def __post_init__(self) -> None:
        if self.max_wait is not None and self.debounce is None:
            raise WrongValue("Unique's max_wait needs a debounce.")
        _ = self.fields

    @property
    def fields(self) -> dict[str, object]:
        """What the rule adds to a new job."""
        if self.debounce is None:
            return {"replace": self.replace}
        wait = seconds(self.debounce, "Unique's debounce")
        if self.max_wait is None:
            return {"replace": True, "wait": wait}
        longest = seconds(self.max_wait, "Unique's max_wait")
        return {"replace": True, "wait": min(wait, longest), "max_wait": longest}


@dataclass(frozen=True)
class Concurrency:
    """At most `limit` at once across all workers, for each `key`. A `group` spans jobs."""

    limit: int
    key: Key | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        _check(self)


@dataclass(frozen=True)
class Rate:
    """At most `limit` starts in any window of `per` across all workers, for each `key`."""

    limit: int
    per: Duration
    key: Key | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        _check(self)
        if not seconds(self.per, "Rate's per"):
            raise WrongValue("Rate's per must be longer than 0 seconds.")

    @cached_property
    def leeway(self) -> float:
        """How long after its admission a job may start. Windows are that much longer."""
        return min(max(0.04 * seconds(self.per, "Rate's per"), 0.01), 1.0)

    @cached_property
    def window(self) -> float:
        return seconds(self.per, "Rate's per") + self.leeway


def _check(rule: Concurrency | Rate) -> None:
    kind = type(rule).__name__
    if type(rule.limit) is not int or not 0 < rule.limit < 2**31:
        raise WrongValue(f"{kind}'s limit must be a whole number from 1.")
    if rule.group is not None:
        checked_name(rule.group, f"{kind}'s group")
