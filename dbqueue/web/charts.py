"""The overview's charts, as the numbers that their SVG is drawn from."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from dbqueue.durations import HOUR, MINUTE, describe
from dbqueue.store.reports import Interval


class Span(NamedTuple):
    intervals: int
    minutes: int


SPANS = {"15m": Span(15, 1), "1h": Span(60, 1), "6h": Span(72, 5), "24h": Span(72, 20)}


class Bar(NamedTuple):
    height: float  # of 100
    label: str


@dataclass(frozen=True)
class Chart:
    kind: str
    title: str
    unit: str
    headline: str
    top: str  # the value at full height
    bars: list[Bar]


def charts(series: Sequence[Interval], span: Span) -> list[Chart]:
    def chart(
        kind: str, title: str, values: list[float], headline: float, show: Callable[[float], str]
    ) -> Chart:
        highest, is_time = max(values), kind == "waited"
        scale = next((unit for unit in (HOUR, MINUTE) if is_time and highest > unit), 1)
        top = _round_up(highest / scale) * scale
        bars = [
            Bar(max(100 * value / top, 1.5) if value else 0, f"{at.start:%H:%M} UTC: {show(value)}")
            for value, at in zip(values, series, strict=True)
        ]
        unit = "mean" if is_time else f"per {span.minutes} min".replace(" 1 ", " ")
        return Chart(kind, title, unit, show(headline), show(top), bars)

    succeeded: list[float] = [interval.succeeded for interval in series]
    errored: list[float] = [interval.errored for interval in series]
    waits = [interval.mean_wait or 0 for interval in series]
    attempts = sum(interval.attempts for interval in series)
    mean_wait = sum(interval.waited for interval in series) / max(attempts, 1)
    return [
        chart("succeeded", "Succeeded", succeeded, sum(succeeded), _whole),
        chart("errored", "Failed attempts", errored, sum(errored), _whole),
        chart("waited", "Waiting time", waits, mean_wait, describe),
    ]


def last_minute(minutes: Sequence[Interval], now: datetime) -> int:
    """About how many succeeded in the last 60 seconds, which straddle two tallies."""
    before, current = minutes[-2:]
    elapsed = min(max((now - current.start).total_seconds() / MINUTE, 0), 1)
    return round(current.succeeded + before.succeeded * (1 - elapsed))


def _whole(number: float) -> str:
    return f"{number:,.0f}"


def _round_up(value: float) -> float:
    if value <= 0:
        return 1
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 3, 4, 5, 6, 8, 10, 20) if step * power >= value)
