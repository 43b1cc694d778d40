import pytest

from tests.chaos.run import run
from tests.faults.rig import needs_pgbouncer

pytestmark = [needs_pgbouncer, pytest.mark.timeout(600)]


def test_every_promise_holds_through_a_short_run():
    result = run(seed=1, jobs=5000, faults=18, rate=400, say=print)
    assert result.broken == []
    assert {"restart_postgres", "fail_over", "vanish", "kill_worker"} <= result.faults.keys()
    assert all(result.figures.values()), result.figures


def test_the_suite_fails_without_the_ownership_check():
    result = run(seed=1, jobs=1, faults=1, rate=40, ownership=False, say=print)
    assert "each write happens exactly once" in result.broken
