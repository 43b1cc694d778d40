"""What a supervisor and its children say to each other."""

from dataclasses import dataclass, field

from dbqueue.settings import Settings
from dbqueue.store.claims import ClaimedRow

# A job that goes on for this long past its timeout has its process replaced.
STUCK_AFTER = 10.0


@dataclass(frozen=True)
class Isolate:
    """From a child: run this suspect in a process of its own."""

    row: ClaimedRow = field(repr=False)
    claim: int
    claimed_at: float


@dataclass(frozen=True)
class Assignment:
    """To a new child."""

    settings: Settings
    id: int
    alone: Isolate | None


@dataclass(frozen=True)
class StopWithin:
    """To a child."""

    grace: float


@dataclass(frozen=True)
class IsolationEnded:
    """To the child that asked for it."""

    id: int


@dataclass(frozen=True)
class Hello:
    """From a child that has joined. The supervisor imports no app, so it learns these here."""

    conninfo: str = field(repr=False)
    schema: str
    timeouts: dict[str, float]


@dataclass(frozen=True)
class Pulse:
    """From a child, every second that its main thread gets the GIL."""

    troubled: bool  # one of its loops is failing
    ending: bool


@dataclass(frozen=True)
class Measured:
    """From a child, if the health port is on: what its meter has counted since the last."""

    counts: object


@dataclass(frozen=True)
class Goodbye:
    """From a child that ends in good order. Any other end is a death."""

    drained: bool
    timed_out: list[int]


@dataclass(frozen=True)
class CannotStart:
    """From a child. With no reason, it has printed a traceback."""

    reason: str | None
