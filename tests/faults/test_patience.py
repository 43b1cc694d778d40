"""Promises that take a worker's real patience to show. The scenarios run side by side."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from time import monotonic

import pytest

from dbqueue.store.scratch import scratch_database
from tests.faults.proxy import Proxy
from tests.faults.rig import (
    Rig,
    is_gone,
    needs_pgbouncer,
    needs_postgres,
    report,
    rig_on_its_own_server,
    throughout,
)
from tests.faults.servers import PgBouncer
from tests.support import eventually

SCENARIOS = []


def scenario(function):
    """One that takes `own` gets a server of its own."""
    marks = getattr(function, "pytestmark", [])
    SCENARIOS.append(pytest.param(function, id=function.__name__, marks=_decorators(marks)))
    return function


def _decorators(marks):
    return [getattr(pytest.mark, mark.name)(*mark.args, **mark.kwargs) for mark in marks]


def busy_worker_and_a_rescuer(rig, name, url=None):
    worker = rig.work("--threads", 1, url=url)
    start = rig.running(name, gate="go")
    rig.await_heartbeat()
    return worker, start, rig.work()


def assert_refused_and_rejoins(rig, worker, rescuer, first, second):
    """The old run returns while the new one has the job."""
    rig.open(f"go-{first.pid}")
    worker.wait_for("It rejoins")
    worker.wait_for("was no longer this worker's")
    assert rig.job(first.id).state == "running"
    rig.open("go")
    assert rig.await_state(first.id, "succeeded").kinds == ["Crashed"]
    assert rig.writes() == [(first.id, second.pid)]
    assert rescuer.stop() == 0
    one, other = (rig.enqueue("plain", gate="again") for _ in range(2))
    assert rig.await_event("start", one).pid == first.pid
    assert not rig.events("start", other)  # its one slot was freed once


@scenario
def a_frozen_host_loses_its_jobs_and_its_locks_and_then_rejoins(rig):
    worker, first, rescuer = busy_worker_and_a_rescuer(rig, "lock")
    rig.await_event("locked")
    frozen_at = monotonic()
    worker.signal_group(signal.SIGSTOP)
    second = rig.await_event("locked", number=2, timeout=120)
    report("taking over from a frozen host", frozen_at, second)
    worker.signal_group(signal.SIGCONT)
    assert_refused_and_rejoins(rig, worker, rescuer, first, second)


@scenario
def a_host_that_is_cut_off_has_its_late_writes_refused(rig):
    with Proxy(rig.url) as proxy:
        worker, first, rescuer = busy_worker_and_a_rescuer(rig, "write_late", proxy.url)
        silent_at = monotonic()
        proxy.stall()
        second = rig.await_event("start", first.id, number=2, timeout=120)
        report("taking over from a silent host", silent_at, second)
        proxy.heal()
        assert_refused_and_rejoins(rig, worker, rescuer, first, second)


@scenario
def a_frozen_process_is_replaced(rig):
    rig.work()
    first = rig.running("write_early", gate="go")
    frozen_at = monotonic()
    os.kill(first.pid, signal.SIGSTOP)
    report("replacing a frozen process", frozen_at, rig.await_event("start", None, 2, 120))
    rig.open("go")
    assert "frozen" in rig.await_state(first.id, "succeeded").errors[0]["message"]
    assert len(rig.writes()) == 1


@scenario
def a_living_process_keeps_its_jobs_while_its_supervisor_is_frozen(rig):
    worker, first, _ = busy_worker_and_a_rescuer(rig, "write_late")
    worker.send_signal(signal.SIGSTOP)
    throughout(55, lambda: len(rig.events("start")) == 1)
    worker.send_signal(signal.SIGCONT)
    rig.open("go")
    assert rig.await_state(first.id, "succeeded").errors == []


@scenario
def a_job_that_holds_the_gil_or_blocks_the_loop_is_not_run_twice(rig):
    ids = []
    for name in ("hog", "block_loop"):
        rig.work("--queues", name)
        ids.append(rig.running(name, into=name, seconds=62).id)
    rig.work()
    for id in ids:
        assert rig.await_state(id, "succeeded", 120).errors == []
    assert len(rig.events("start")) == 2
    assert len(rig.events("worker started")) == 3


@scenario
@needs_postgres
def an_outcome_is_saved_after_a_minute_s_outage_and_nobody_is_declared_dead(own):
    with Proxy(own.url) as proxy:
        worker = own.work(url=proxy.url)
        done, running = own.running("plain", gate="go"), own.running("write_late", gate="later")
        other = own.work()
        own.server.stop()
        proxy.drop()
        own.open("go")
        throughout(60, lambda: worker.poll() is None)
        own.server.start()
        other.wait_for("The heartbeat loop works again")
        throughout(10, lambda: own.job(done.id).state == "running")  # it is slower to come back
        proxy.heal()
        assert own.await_state(done.id, "succeeded").errors == []
        own.open("later")
        assert own.await_state(running.id, "succeeded").errors == []
        assert len(own.events("start")) == 2


@scenario
@needs_pgbouncer
def a_pooler_s_restart_gives_no_job_away_and_a_death_behind_it_is_noticed(own):
    with PgBouncer(own.server.folder) as pooler:
        worker, first, _ = busy_worker_and_a_rescuer(own, "write_late", pooler.start().url)
        pooler.stop()
        throughout(14, lambda: len(own.events("start")) == 1)
        pooler.start()
        worker.wait_for("The heartbeat loop works again")
        killed_at = monotonic()
        worker.signal_group(signal.SIGKILL)
        second = own.await_event("start", first.id, number=2, timeout=120)
        report("taking over from a worker killed behind PgBouncer", killed_at, second)


@scenario
def another_worker_runs_the_jobs_of_a_killed_one_and_then_of_its_killed_rescuer(rig):
    worker, first, rescuer = busy_worker_and_a_rescuer(rig, "write_early")
    killed_at = monotonic()
    worker.signal_group(signal.SIGKILL)
    report("taking over from a killed worker", killed_at, rig.await_event("start", number=2))
    rescuer.signal_group(signal.SIGKILL)
    restarted_at = monotonic()
    rig.work()  # as a restart on the same host does
    third = rig.await_event("start", number=3)
    report("taking over after a restart", restarted_at, third)
    rig.open("go")
    job = rig.await_state(first.id, "succeeded")
    assert (job.attempts, job.kinds) == (1, ["Crashed"] * 2)
    assert rig.writes() == [(first.id, third.pid)]


@scenario
def a_burst_waits_for_the_jobs_of_a_killed_worker(rig):
    worker = rig.work()
    id = rig.running("plain", gate="go").id
    worker.signal_group(signal.SIGKILL)
    worker.wait()
    rig.open("go")
    rig.burst()
    assert rig.job(id).state == "succeeded"


@scenario
def a_stuck_thread_s_process_is_replaced_while_its_neighbour_finishes(rig):
    rig.work()
    neighbour = rig.running("write_early", gate="go")
    stuck = rig.running("timed_stuck")
    successor = rig.await_event("worker started", number=2)
    report("replacing a stuck thread's process", stuck.at + 0.5, successor)
    assert rig.running("plain").pid == successor.pid
    assert len(rig.events("start", stuck.id)) == 1  # no retry while the old run lives
    rig.open("go")
    rig.await_event("start", stuck.id, number=2)
    assert is_gone(stuck.pid)
    assert rig.await_state(neighbour.id, "succeeded").errors == []
    assert rig.writes() == [(neighbour.id, stuck.pid)]
    assert rig.await_state(stuck.id, "failed").kinds == ["Timeout"] * 2
    assert len(rig.events("failed Timeout")) == 1


@scenario
def capacity_comes_back_however_often_every_thread_gets_stuck(rig):
    stuck = [rig.enqueue("timed_stuck") for _ in range(2)]
    behind = rig.enqueue("plain")
    rig.burst("--threads", 2)
    assert [rig.job(id).kinds for id in stuck] == [["Timeout"] * 2] * 2
    assert rig.job(behind).state == "succeeded"


@scenario
def a_timeout_holds_for_a_job_that_keeps_the_gil_or_ignores_its_cancellation(rig):
    rig.work()
    for name in ("timed_hog", "timed_deaf"):
        job = rig.await_state(rig.enqueue(name), "succeeded")
        assert (job.attempts, job.kinds) == (2, ["Timeout"])


@scenario
def a_job_whose_error_hook_gets_stuck_after_a_timeout_ends_as_failed(rig):
    id = rig.enqueue("stuck_error_hook")
    rig.sql("UPDATE dbqueue.jobs SET timed_out = true, deaths = 5")
    rig.work()
    assert rig.await_state(id, "failed", 120).kinds == ["Crashed"] * 3


@scenario
def polling_covers_for_a_deaf_listener_until_it_reconnects(rig):
    with Proxy(rig.url) as proxy:
        worker = rig.work(url=f"{proxy.url}?sslmode=disable")
        eventually(lambda: rig.sql("SELECT FROM dbqueue.workers WHERE listening"))
        proxy.deafen()
        rig.await_state(rig.enqueue("plain"), "succeeded")
        eventually(lambda: proxy.listens == 2, 60)
        worker.wait_for("The listening loop works again")


@scenario
def connections_that_hang_without_closing_are_given_up(rig):
    with Proxy(rig.url) as proxy:
        rig.work(url=proxy.url)
        rig.await_state(rig.enqueue("plain"), "succeeded")
        proxy.deafen(everyone=True)
        job = rig.await_state(rig.enqueue("plain"), "succeeded", 120)
        assert job.errors == []


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory, server_url, template_url):
    """Starts the scenarios that were selected, and gives a future for each."""

    def run(function, folder):
        with ExitStack() as stack:
            if function.__code__.co_varnames[0] == "own":
                return function(stack.enter_context(rig_on_its_own_server(folder)))
            url = stack.enter_context(scratch_database(server_url, template_url))
            return function(stack.enter_context(Rig(folder, url)))

    selected = [
        item.callspec.params["promise"]
        for item in request.session.items
        if getattr(item, "module", None) is request.module
        and not any(mark.args[0] for mark in item.iter_markers("skipif"))
    ]
    with ThreadPoolExecutor(len(selected)) as pool:
        yield {each: pool.submit(run, each, tmp_path_factory.mktemp("rig")) for each in selected}


@pytest.mark.timeout(400)
@pytest.mark.parametrize("promise", SCENARIOS)
def test_that(promise, outcomes):
    outcomes[promise].result()
