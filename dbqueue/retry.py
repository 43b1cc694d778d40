"""When a failed attempt is tried again."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeAlias

from dbqueue.durations import DAY, Duration, seconds
from dbqueue.errors import WrongType, WrongValue

LONGEST_WAIT = 7 * DAY

ErrorKinds: TypeAlias = type[BaseException] | Iterable[type[BaseException]]


def polynomial(attempt: int) -> float:
    """3 s, 18 s, 83 s, 258 s, ...: about three weeks over 25 attempts."""
    return attempt**4 + 2


def exponential(attempt: int) -> float:
    """5 s, 25 s, 125 s, ..."""
    return float(5 ** min(attempt, 20))


@dataclass(frozen=True)
class Retry:
    """`attempts` includes the first run. `jitter` lengthens each wait by up to that share."""

    attempts: int = 25
    wait: Duration | Callable[[int], Duration] = polynomial
    on: ErrorKinds = Exception
    jitter: float = 0.15

    def __post_init__(self) -> None:
        if type(self.attempts) is not int or self.attempts < 1:
            raise WrongValue("Retry's attempts must be a whole number from 1, the first run.")
        if not isinstance(self.jitter, int | float) or not 0 <= self.jitter <= 1:
            raise WrongValue("Retry's jitter must be between 0 and 1.")
        if not callable(self.wait):
            seconds(self.wait, "Retry's wait")
        object.__setattr__(self, "on", error_kinds(self.on, "Retry's on"))

    def matches(self, error: BaseException) -> bool:
        kinds = error_kinds(self.on, "Retry's on")
        # SystemExit and its like are a job's errors as any other.
        return isinstance(error, kinds) or Exception in kinds

    def delay(self, attempt: int) -> float:
        """The seconds to wait after attempt number `attempt` has failed."""
        wait = self.wait(attempt) if callable(self.wait) else self.wait
        wait = wait.total_seconds() if isinstance(wait, timedelta) else wait
        base = seconds(min(wait, LONGEST_WAIT), "Retry's wait")
        return min(base * (1 + random.uniform(0, self.jitter)), LONGEST_WAIT)


def error_kinds(kinds: ErrorKinds, what: str) -> tuple[type[BaseException], ...]:
    listed = tuple(kinds) if isinstance(kinds, list | tuple | set | frozenset) else (kinds,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in listed):
        raise WrongType(f"{what} must be an exception class, or a list of them.")
    return listed


def retry_rules(retry: Retry | Sequence[Retry]) -> tuple[Retry, ...]:
    rules = tuple(retry) if isinstance(retry, list | tuple) else (retry,)
    if not all(isinstance(rule, Retry) for rule in rules):
        raise WrongType("retry must be a dbqueue.Retry(attempts=...), or a list of them.")
    return rules


def rule_for(error: BaseException, rules: Iterable[Retry]) -> Retry:
    return next((rule for rule in rules if rule.matches(error)), Retry())
