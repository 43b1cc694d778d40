import os
import signal

import pytest

from tests.faults.rig import is_gone
from tests.support import eventually


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_whole_group_stops_claiming_and_lets_jobs_finish(rig, number):
    worker = rig.work()
    ids = [rig.running(name, gate="go").id for name in ("write_early", "aplain")]
    polite = rig.running("polite").id
    worker.signal_group(number)
    worker.send_signal(number)  # as a wrapper such as `timeout` does
    assert rig.await_state(polite, "ready").attempts == 0
    late = rig.enqueue("plain")
    worker.wait_for("Running jobs have 25 s")
    rig.open("go")
    assert worker.wait(30) == 0
    assert [rig.job(id).state for id in (*ids, late)] == ["succeeded", "succeeded", "ready"]
    assert len(rig.events("worker stopped")) == 1
    assert not rig.workers()
    assert "Stopping now" not in worker.output
    assert "Traceback" not in worker.output


@pytest.mark.parametrize("hurried", [False, True])
def test_jobs_that_outlast_the_grace_return_at_no_cost(rig, hurried):
    worker = rig.work("--shutdown-timeout", 600 if hurried else 0.2)
    starts = [rig.running(name, gate="never") for name in ("plain", "aplain", "query")]
    rig.await_sleeping_query()
    if hurried:
        worker.terminate()
        worker.wait_for("Signal again to hurry")
    assert worker.stop() == 0
    for start in starts:
        job = rig.job(start.id)
        assert (job.state, job.attempts, job.errors) == ("ready", 0, [])
    assert is_gone(starts[0].pid)
    assert rig.writes() == []  # the query's lock is gone
    assert not rig.workers()


def test_a_job_that_holds_the_gil_cannot_hold_up_a_shutdown(rig):
    worker = rig.work("--shutdown-timeout", 0)
    start = rig.running("hog", seconds=600)
    assert worker.stop() == 0
    job = rig.job(start.id)
    assert (job.state, job.attempts, job.errors) == ("ready", 0, [])


def test_orphans_finish_their_jobs_and_exit(rig):
    worker = rig.work("--processes", 2)
    pids = [rig.await_event("worker started", number=number).pid for number in (1, 2)]
    start = rig.running("write_early", gate="go")
    worker.kill()
    eventually(lambda: worker.output.count("The supervisor is gone") == 2)
    rig.open("go")
    eventually(lambda: all(map(is_gone, pids)))
    assert rig.job(start.id).state == "succeeded"
    assert not rig.workers()


def test_a_process_that_is_terminated_alone_is_replaced(rig):
    rig.work()
    first = rig.running("plain", gate="go")
    os.kill(first.pid, signal.SIGTERM)
    second = rig.await_event("worker started", number=2)
    assert rig.running("plain").pid == second.pid
    rig.open("go")
    assert rig.await_state(first.id, "succeeded").errors == []


def test_a_process_that_a_job_forks_can_be_terminated(rig):
    id = rig.enqueue("forks")
    rig.burst()
    assert rig.job(id).state == "succeeded"


def test_a_signal_during_the_import_ends_the_worker_quietly(project):
    project.jobs("import time\nprint('importing', flush=True)\ntime.sleep(600)")
    worker = project.start("work")
    worker.wait_for("importing")
    worker.signal_group(signal.SIGINT)
    assert worker.wait(30) == 0
    assert "Traceback" not in worker.output


def test_a_process_that_is_stopped_during_its_imports_starts_nothing(rig):
    rig.project.write(
        "slow.py",
        """
        from tests.faults.jobs import app, wait_at
        print("importing", flush=True)
        wait_at("go")
        """,
    )
    id = rig.enqueue("plain")
    worker = rig.project.start("work", "--app", "slow")
    worker.wait_for("importing")
    worker.terminate()
    worker.wait_for("Stopping")
    rig.open("go")
    assert worker.wait(30) == 0
    assert (rig.job(id).state, rig.events("worker started")) == ("ready", [])
