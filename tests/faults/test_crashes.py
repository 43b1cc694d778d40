import os
import signal
from time import monotonic

from tests.faults.rig import report


def test_the_jobs_of_a_killed_process_run_again_at_no_cost(rig):
    worker = rig.work()
    first = rig.running("write_early", gate="go")
    task = rig.running("aplain", gate="go")
    rig.await_event("wrote")
    killed_at = monotonic()
    os.kill(first.pid, signal.SIGKILL)
    second = rig.await_event("start", first.id, number=2)
    report("running a killed process's job again", killed_at, second)
    rig.open("go")
    for id in (first.id, task.id):
        job = rig.await_state(id, "succeeded")
        assert (job.attempts, job.kinds) == (1, ["Crashed"])
        assert "signal 9" in job.errors[0]["message"]
    assert rig.writes() == [(first.id, second.pid)]
    assert rig.workers() == {second.pid}
    assert f"Process {first.pid} died" in worker.output


def test_a_dead_process_s_query_does_not_block_the_next_run(rig):
    rig.work()
    first = rig.running("query", gate="go")
    rig.await_sleeping_query()
    rig.open("go")
    os.kill(first.pid, signal.SIGKILL)
    rig.await_state(first.id, "succeeded")


def test_a_poison_job_fails_after_five_deaths_and_its_neighbours_lose_nothing(rig):
    worker = rig.work()
    neighbours = [rig.running(name, gate="go").id for name in ("write_early", "aplain")]
    began = monotonic()
    poison = rig.enqueue("poison")
    report("failing a poison job", began, rig.await_event("failed Crashed", poison, timeout=120))
    rig.await_state(poison, "failed")
    rig.open("go")
    assert [rig.await_state(id, "succeeded").attempts for id in neighbours] == [1, 1]
    assert len(rig.events("start", poison)) == 5
    assert len(rig.events("failed Crashed")) == 1
    assert len(rig.writes()) == 1
    assert worker.stop() == 0


def test_a_suspect_gains_no_death_while_it_waits_for_a_process_of_its_own(rig):
    innocent = rig.enqueue("plain")
    rig.sql("UPDATE dbqueue.jobs SET deaths = 4")
    poison = rig.enqueue("poison")
    rig.work()
    rig.await_state(poison, "failed", 120)
    assert rig.await_state(innocent, "succeeded").kinds == []


def test_a_burst_outlasts_a_job_that_kills_its_process_in_its_last_hook_too(rig):
    poison = rig.enqueue("poison_hook")
    rig.sql("UPDATE dbqueue.jobs SET deaths = 4")
    rig.burst()
    assert rig.job(poison).state == "failed"


def test_a_hook_that_kills_its_process_after_a_timeout_does_not_do_so_for_ever(rig):
    poison = rig.enqueue("poison_error_hook")
    rig.sql("UPDATE dbqueue.jobs SET timed_out = true, deaths = 4")
    rig.work()
    rig.await_state(poison, "failed", 30)


def test_a_suspect_that_runs_alone_keeps_to_its_rate(rig):
    ids = [rig.enqueue("twice_a_while") for _ in range(3)]
    rig.sql("UPDATE dbqueue.jobs SET deaths = 2 WHERE id = %s", ids[:1])
    rig.work()
    rig.await_empty()
    first, _, third = sorted(event.at for event in rig.events("start"))
    assert third - first >= 3


def test_the_slot_of_a_dead_holder_is_freed(rig):
    rig.work()
    holder = rig.running("only_one", gate="go")
    waiting = rig.enqueue("only_one")
    rig.await_state(waiting, "blocked")
    os.kill(holder.pid, signal.SIGKILL)
    rig.await_event("start", holder.id, number=2)
    assert not rig.events("start", waiting)
    rig.sql("DELETE FROM dbqueue.jobs WHERE id = %s", [holder.id])
    rig.await_state(waiting, "succeeded")


def test_a_job_that_is_locked_when_its_process_dies_is_released_afterwards(rig):
    rig.work()
    first = rig.running("plain", gate="go")
    with rig.holding("SELECT FROM dbqueue.jobs FOR UPDATE"):
        os.kill(first.pid, signal.SIGKILL)
        rig.await_event("worker started", number=2)
    rig.open("go")
    assert rig.await_state(first.id, "succeeded").kinds == ["Crashed"]


def test_what_postgres_cannot_store_is_cleaned_and_the_process_lives(rig):
    error = rig.enqueue("unstorable_error")
    results = [rig.enqueue("unstorable_result", huge=huge) for huge in (False, True)]
    rig.burst()
    job = rig.job(error)
    assert (job.state, job.attempts) == ("failed", 2)
    assert len(job.errors[0]["message"]) < 3000
    assert [rig.job(id).state for id in results] == ["succeeded"] * 2
    assert len(rig.events("worker started")) == 1
