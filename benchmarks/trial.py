"""A trial is one measurement. Rows of the table share trials, and a round takes each once."""

import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benchmarks.lab import Lab

Figures = dict[str, float]


class NotRun(Exception):
    """This machine lacks something that the trial needs."""


class Failed(Exception):
    """The work was not done, or was done wrongly, so there is no figure."""


@dataclass(frozen=True)
class Trial:
    name: str
    run: Callable[["Lab"], Figures] = field(compare=False)
    peer: bool = False
    once: bool = False  # too long to repeat every round


def percentiles(milliseconds: Iterable[float]) -> Figures:
    ordered = sorted(milliseconds)
    shares = {"p50_ms": 0.5, "p99_ms": 0.99, "max_ms": 1}
    return {name: ordered[math.ceil(share * len(ordered)) - 1] for name, share in shares.items()}


def say(message: str) -> None:
    """Progress goes to stderr, which leaves stdout to the table."""
    print(message, file=sys.stderr, flush=True)


def describe(figures: Figures) -> str:
    return "  ".join(f"{name}={number(value)}" for name, value in figures.items())


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
