"""The rules that say when a failed attempt is tried again."""

from datetime import timedelta

from hypothesis import given
from hypothesis import strategies as st

from dbqueue import Retry, exponential, polynomial

WEEK = 7 * 24 * 3600


def delays(wait):
    return [Retry(wait=wait, jitter=0).delay(attempt) for attempt in (1, 2, 3)]


def test_every_kind_of_wait():
    assert (Retry().attempts, Retry().wait, Retry().jitter) == (25, polynomial, 0.15)
    assert delays(polynomial) == [3, 18, 83]
    assert delays(exponential) == [5, 25, 125]
    assert delays(2.5) == [2.5] * 3
    assert delays(timedelta(minutes=1)) == [60] * 3
    assert delays(lambda attempt: timedelta(days=3 * attempt)) == [259_200, 518_400, WEEK]


@given(st.integers(1, 2000), st.sampled_from([polynomial, exponential, lambda n: 10**n]))
def test_jitter_only_lengthens_a_wait_and_a_week_caps_it(attempt, wait):
    base = min(wait(attempt), WEEK)
    assert base <= Retry(wait=wait).delay(attempt) <= min(base * 1.15, WEEK)


def test_jitter_spreads_jobs_that_failed_together():
    assert len({Retry(wait=60).delay(1) for _ in range(20)}) > 1
