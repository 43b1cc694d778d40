import pytest

from tests.support import eventually


@pytest.mark.parametrize("name", ["timed_task", "timed_polite", "timed_query"])
def test_a_job_past_its_timeout_is_stopped_and_charged_the_attempt(rig, name):
    id = rig.enqueue(name)
    rig.burst()
    job = rig.job(id)
    assert (job.state, job.attempts, job.kinds) == ("failed", 2, ["Timeout"] * 2)
    assert rig.events("error Timeout")[0].at < rig.events("start")[1].at
    assert len(rig.events("cancelled")) == (2 if name == "timed_task" else 0)
    assert len(rig.events("failed Timeout")) == 1
    assert len(rig.events("worker started")) == 1
    assert rig.writes() == []  # which also waits for the query's lock


def test_a_late_return_is_a_success_unless_its_transaction_was_ended(rig):
    rig.work()
    harmless = rig.running("timed_late", writes=False).id
    writer = rig.running("timed_late", writes=True).id
    has_lock = "SELECT FROM pg_locks WHERE relation = 'writes'::regclass AND database = "
    has_lock += "(SELECT oid FROM pg_database WHERE datname = current_database())"
    rig.await_event("wrote")
    eventually(lambda: not rig.sql(has_lock))
    rig.open("late")
    assert rig.await_state(harmless, "succeeded").attempts == 1
    eventually(lambda: rig.job(writer).kinds)
    assert rig.job(writer).kinds[0] == "Timeout"
    eventually(lambda: rig.job(writer).state in ("failed", "succeeded"))
    assert len(rig.writes()) == (rig.job(writer).state == "succeeded")
