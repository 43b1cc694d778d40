"""What a supervisor and its children say to each other."""

from dataclasses import dataclass, field

from dbqueue.settings import Settings
from dbqueue.store.claims import ClaimedRow

# A job that goes on for this long past its timeout has its process replaced.
STUCK_AFTER = 10.0
# Beyond its grace, a child needs a moment to cancel, save and run its hooks.
EXIT_MARGIN = 5.0


@dataclass(frozen=True)
class Isolate:
    """From a child: run this suspect in a process of its own."""

    row: ClaimedRow = field(repr=False)
    claim: int
    claimed_at: float

    @property
    def id(self) -> int:
        return self.row[2]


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
class Started:
    """From a child, before its first claim: a death from here on is no fault of the setup."""


@dataclass(frozen=True)
class Pulse:
    """From a child, every second that its main thread gets the GIL."""

    troubled: bool  # one of its loops is failing
    ending: bool
    load: float  # the share of its slots that is in use, stuck jobs aside


@dataclass(frozen=True)
class Idle:
    """From a child in a burst. The times are monotonic, which all processes of a host share."""

    since: float  # it has had no job since then
    looked_at: float  # nothing was due for it at some time after this


@dataclass(frozen=True)
class Measured:
    """From a child, if the health port is on: what its meter has counted since the last."""

    counts: object


@dataclass(frozen=True)
class Goodbye:
    """From a child that ends in good order. Any other end is a death."""

    timed_out: list[int]


@dataclass(frozen=True)
class Failure:
    """From a child that has raised: a line that explains it, or else the traceback."""

    reason: str | None
    traceback: str = ""
