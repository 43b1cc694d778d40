"""Pools, recycling, reloading and bursts."""

import os
from collections import Counter

from tests.faults.rig import is_gone
from tests.support import eventually

TWO_POOLS = """
    [[workers]]
    queues = "high"
    threads = 1

    [[workers]]
    queues = "low"
    threads = 3
    processes = 2
    poll_interval = 0.2
"""


def test_each_pool_has_its_own_queues_threads_and_processes(rig):
    rig.project.write("dbqueue.toml", TWO_POOLS)
    high = [rig.enqueue("plain", into="high", gate="go") for _ in range(2)]
    low = [rig.enqueue("plain", into="low", gate="go") for _ in range(7)]
    rig.work()
    rig.await_event("start", number=7)
    pools = rig.sql("SELECT queues, threads FROM dbqueue.workers ORDER BY queues")
    assert pools == [("high", 1), ("low", 3), ("low", 3)]
    starts = rig.events("start")
    assert sorted(Counter(start.pid for start in starts).values()) == [1, 3, 3]
    assert {start.id for start in starts} == {high[0], *low[:6]}
    rig.open("go")
    rig.await_empty()


def test_a_burst_waits_for_what_one_pool_enqueues_for_another(rig):
    rig.project.write("dbqueue.toml", TWO_POOLS.replace("processes = 2", ""))
    rig.enqueue("parent", into="high", queue="low", gate="go")
    rig.enqueue("plain", into="low")
    worker = rig.work("--burst")
    eventually(lambda: rig.sql("SELECT FROM dbqueue.throughput WHERE queue = 'low'"))
    rig.open("go")
    assert worker.wait(60) == 0
    assert rig.sql("SELECT count(*) FROM dbqueue.finished_jobs") == [(3,)]


def test_a_burst_runs_what_falls_due_and_leaves_what_it_could_not_run(rig):
    rig.sql("""
        INSERT INTO dbqueue.paused_queues VALUES ('paused');
        INSERT INTO dbqueue.jobs (name, queue, run_at) VALUES
            ('plain', 'default', now() + '1 hour'), ('plain', 'paused', now()),
            ('plain', 'other', now()), ('of_a_later_release', 'default', now()),
            ('fails', 'default', now()), ('aplain', 'default', now())
    """)
    rig.enqueue("parent", queue="default")
    for _ in range(5):
        rig.enqueue("only_one")
    rig.burst("--queues", "default,paused", "--poll-interval", 3600)
    left = rig.sql("SELECT name, queue, attempts FROM dbqueue.jobs ORDER BY id")
    assert left == [
        *(("plain", queue, 0) for queue in ("default", "paused", "other")),
        ("of_a_later_release", "default", 0),
        ("fails", "default", 1),
    ]
    assert len(rig.events("end")) == 8
    assert not rig.workers()


def test_a_burst_does_not_wait_for_another_worker_s_job(rig):
    rig.work()
    holder = rig.running("only_one", gate="go").id
    rig.await_state(rig.enqueue("only_one"), "blocked")
    rig.burst("--processes", 2)
    assert rig.job(holder).state == "running"


def test_max_jobs_replaces_a_process_after_that_many(rig):
    for name in ("plain", "aplain") * 4:
        rig.enqueue(name)
    rig.burst("--max-jobs", 3)
    assert max(Counter(start.pid for start in rig.events("start")).values()) == 3
    assert len(rig.events("start")) == len(rig.events("end")) == 8
    assert len(rig.events("worker stopped")) == len(rig.events("worker started"))


def test_recycling_waits_for_no_long_job_and_does_not_multiply_the_slots(rig):
    first, second = (rig.enqueue("plain", gate=gate) for gate in ("first", "second"))
    third = rig.enqueue("plain")
    rig.work("--max-jobs", 1, "--threads", 2)
    rig.await_event("start", second)
    [(busy_at,)] = rig.sql("SELECT now()")
    beats = "SELECT FROM dbqueue.workers WHERE heartbeat_at > %s + interval '3 seconds'"
    eventually(lambda: rig.sql(beats, [busy_at]))
    assert len(rig.workers()) == 2
    assert not rig.events("start", third)
    rig.open("second")
    rig.await_state(third, "succeeded")
    assert rig.job(first).state == "running"


def test_max_memory_replaces_a_process_that_has_grown_and_lets_its_jobs_finish(rig):
    worker = rig.work("--max-memory", "250MB")
    neighbour = rig.running("write_early", gate="go")
    assert rig.running("grow", megabytes=250).pid == neighbour.pid
    successor = rig.await_event("worker started", number=2)
    assert rig.running("plain").pid == successor.pid
    rig.open("go")
    assert rig.await_state(neighbour.id, "succeeded").errors == []
    eventually(lambda: is_gone(neighbour.pid))
    assert "has grown to" in worker.output


def test_reload_picks_up_new_code_and_survives_broken_code(project, sql):
    def write(source):
        project.jobs(source)
        os.utime(project.folder / "jobs.py", (len(source),) * 2)  # stale bytecode goes by this

    write("@app.job\ndef answer() -> int:\n    return 1")
    worker = project.start("work", "--reload")
    worker.wait_for(" works on ")
    write("def broken(")
    worker.wait_for("SyntaxError")
    write("@app.job\ndef answer() -> int:\n    return 22")
    eventually(lambda: worker.output.count(" works on ") >= 2, 60)
    sql("INSERT INTO dbqueue.jobs (name) VALUES ('jobs.answer')")
    assert eventually(lambda: sql("SELECT result FROM dbqueue.finished_jobs")) == [(22,)]
    assert worker.stop() == 0


def test_a_successor_that_has_another_database_gets_its_heartbeats_there(rig, empty_url):
    assert rig.project.run("migrate", env={"DATABASE_URL": empty_url}).returncode == 0
    moving = "from tests.faults.jobs import app\napp.database = open('url').read()"
    rig.project.write("moving.py", moving)
    rig.project.write("url", rig.url)
    rig.work("--app", "moving", "--max-jobs", 1)
    rig.project.write("url", empty_url)
    rig.enqueue("plain")
    rig.await_event("worker started", number=2)
    eventually(lambda: not rig.workers())
    rig.url = empty_url
    assert rig.workers()
    rig.await_heartbeat()
