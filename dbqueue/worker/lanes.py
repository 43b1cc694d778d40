"""`--queues`: which queues a worker serves, and in which order or proportion."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from dbqueue.errors import SetupError
from dbqueue.worker.cursor import Cursor

_WEIGHTED = re.compile(r"(.*?)\s*:\s*([-+]?[\d.]*)")


@dataclass(eq=False)
class Lane:
    """One entry of `--queues`."""

    spelling: str
    weight: float | None

    def __post_init__(self) -> None:
        parts = self.spelling.split("*")
        self.queue = self.spelling if len(parts) == 1 else None
        self.pattern = "%".join(re.sub(r"[\\%_]", r"\\\g<0>", part) for part in parts)
        self.matches = re.compile(".*".join(map(re.escape, parts)), re.DOTALL).fullmatch
        self.cursor = Cursor()
        self.served = 0.0  # jobs, divided by the weight


class Lanes:
    def __init__(self, queues: str) -> None:
        entries = [entry.strip() for entry in re.split(r"[,\n]", queues) if entry.strip()]
        self.all = [_lane(entry) for entry in entries]
        self.weighted = any(lane.weight is not None for lane in self.all)
        if not self.all:
            raise SetupError("queues is empty. Name some, like high,default, or * for all.")

    def matches(self, queue: str) -> bool:
        return any(lane.matches(queue) for lane in self.all)

    def shares(self, count: int) -> Iterator[tuple[Lane, int]]:
        """The lanes in the order to try them, each with its share of `count` jobs.

        Weighted lanes come twice, so that those with work take what the others leave.
        """
        lanes = self.all
        if self.weighted:
            lanes = sorted(lanes, key=lambda lane: lane.served + 1 / (lane.weight or 1))
            total = sum(lane.weight or 1 for lane in lanes)
            for lane in lanes:
                yield lane, math.ceil(count * (lane.weight or 1) / total)
        for lane in lanes:
            yield lane, count

    def note(self, lane: Lane, claimed: int, ran_dry: bool) -> None:
        lane.served += claimed / (lane.weight or 1)
        if ran_dry and self.weighted:  # an empty lane saves up no claim to a burst later
            lane.served = max(other.served for other in self.all)


def _lane(entry: str) -> Lane:
    weighted = _WEIGHTED.fullmatch(entry)
    if weighted is None:
        return Lane(re.sub(r"\*+", "*", entry), None)
    name, weight = weighted.groups()
    if not name or not re.fullmatch(r"\d{1,9}(\.\d{1,9})?", weight) or not float(weight):
        raise SetupError(f"queues cannot have {entry!r}. Write a weight above 0, like high:5.")
    return Lane(re.sub(r"\*+", "*", name), float(weight))
