"""The figures that a worker process sends to its supervisor."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

# In seconds. A histogram has one more bucket, for all that lies beyond.
BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 1800, 7200)


@dataclass
class Histogram:
    buckets: Counter[int] = field(default_factory=Counter)  # by their place in BOUNDS
    total: float = 0

    def add(self, other: "Histogram") -> None:
        self.buckets.update(other.buckets)
        self.total += other.total


@dataclass
class Counts:
    # By queue, job and outcome; by job; by queue.
    attempts: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    durations: defaultdict[str, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    waits: defaultdict[str, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    # By the kind of slot, at the moment of sending.
    running: Counter[str] = field(default_factory=Counter)
    slots: Counter[str] = field(default_factory=Counter)
