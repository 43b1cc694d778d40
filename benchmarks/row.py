"""A row of the table: a figure of dbqueue's, what it stands beside, and its target."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from benchmarks.trial import Trial

_TESTS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Figure:
    trial: Trial
    key: str = "rate"
    label: str = ""


@dataclass(frozen=True)
class Ideal:
    """A figure that is worked out, not measured."""

    value: float
    label: str


@dataclass(frozen=True)
class Target:
    """A bound on the ratio or, in a row that stands beside nothing, on the figure itself."""

    test: Literal[">=", "<=", "<"]
    bound: float

    def met_by(self, value: float) -> bool:
        return bool(_TESTS[self.test](value, self.bound))


def at_least(bound: float) -> Target:
    return Target(">=", bound)


def at_most(bound: float) -> Target:
    return Target("<=", bound)


def under(bound: float) -> Target:
    return Target("<", bound)


@dataclass(frozen=True)
class Row:
    name: str  # for --only; rows that come from the same trials may share one
    work: str
    ours: Figure
    beside: Sequence[Figure | Ideal] = ()  # of several, the lowest counts: the quickest time
    target: Target | None = None
    unit: str = "/s"

    @property
    def trials(self) -> list[Trial]:
        return [each.trial for each in (self.ours, *self.beside) if isinstance(each, Figure)]
