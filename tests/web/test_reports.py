"""The reports are right, and read a bounded part of the tables."""

import random

import pytest

from dbqueue.diagnosis import problems, why_waiting
from dbqueue.errors import WrongValue
from dbqueue.store import reports
from dbqueue.store.reports import Count, Reader, reader
from dbqueue.store.selections import FINISHED_STATES, LIVE_STATES
from tests.support import eventually
from tests.web.rows import add_jobs, add_worker

STATES = LIVE_STATES + FINISHED_STATES


@pytest.fixture
def db(url):
    with Reader(url, "dbqueue") as db:
        yield db


def every_page(db, filters, **limits):
    ids, cursor = [], None
    while True:
        page = reports.job_page(db, filters, cursor, **limits)
        ids += [job.id for job in page.jobs]
        if not (cursor := page.next):
            return ids


def test_paging_gives_each_match_once_and_in_order_whatever_the_window(db, sql):
    chance = random.Random(7)
    jobs = []
    for _ in range(60):
        job = {
            "state": chance.choice(STATES),
            "queue": chance.choice("ab"),
            "name": chance.choice("xy"),
            "tags": [chance.choice("tuuuuuuu")],
            "batch_id": chance.choice([1, 2, 2, 2, 2, 2]),
        }
        jobs += [(id, job) for id in add_jobs(sql, chance.randint(1, 3), **job)]
    choices = {
        "queues": (["a"], lambda job: job["queue"] == "a"),
        "names": (["x"], lambda job: job["name"] == "x"),
        "tags": (["t"], lambda job: job["tags"] == ["t"]),
        "batch": (1, lambda job: job["batch_id"] == 1),
    }
    for _ in range(120):
        states = chance.choice([STATES, chance.sample(STATES, 3), *([state] for state in STATES)])
        used = chance.sample(sorted(choices), chance.randint(0, 2))
        expected = [
            id
            for id, job in jobs
            if job["state"] in states and all(choices[name][1](job) for name in used)
        ]
        if states not in (["ready"], ["scheduled"]):
            expected.reverse()
        filters = {"states": states} | {name: choices[name][0] for name in used}
        limits = {"size": chance.choice([1, 4, 50]), "window": chance.choice([3, 10, 48, 1000])}
        limits["seconds"] = chance.choice([0, 60])
        assert every_page(db, filters, **limits) == expected, (filters, limits)


def test_a_rare_tag_or_a_small_batch_is_found_beyond_the_window(db, sql):
    old = add_jobs(sql, 2, "succeeded", tags=["rare"], batch_id=1)
    add_jobs(sql, 500, "succeeded")
    for filters in ({"tags": ["rare"]}, {"batch": 1}):
        page = reports.job_page(db, filters, window=100, seconds=0)
        assert ([job.id for job in page.jobs], page.next) == (old[::-1], None)


def test_a_cursor_of_another_list_is_refused(db):
    with pytest.raises(WrongValue, match="first page"):
        reports.job_page(db, {"states": ["ready"]}, "12")


def test_counts_are_exact_up_to_the_cap(db, sql):
    for number, state in enumerate(STATES, 1):
        add_jobs(sql, number, state)
    assert reports.state_counts(db) == {s: Count(n) for n, s in enumerate(STATES, 1)}
    capped = reports.state_counts(db, cap=5)
    assert (str(capped["failed"]), str(capped["cancelled"])) == ("5", "5+")
    assert capped["succeeded"].capped


def test_counting_stops_sooner_in_a_large_table_until_it_is_vacuumed(db, sql, monkeypatch):
    monkeypatch.setattr(reader, "_MOST_UNVACUUMED_PAGES", 10)
    sql("ALTER TABLE dbqueue.jobs SET (autovacuum_enabled = off)")
    add_jobs(sql, 10_001, "ready")
    assert str(reports.state_counts(db)["ready"]) == "5,000+"
    eventually(lambda: sql("VACUUM dbqueue.jobs") or db.cap() == reader.CAP)
    assert str(reports.state_counts(db)["ready"]) == "10,001"


def test_a_queue_knows_its_oldest_job_even_past_the_cap(db, sql):
    add_jobs(sql, 50, "ready", queue="mail")
    [old] = add_jobs(sql, 1, "ready", queue="mail", priority=9)
    sql("UPDATE dbqueue.jobs SET run_at = now() - interval '1 hour' WHERE id = %s", [old])
    add_jobs(sql, 2, "running", queue="mail")
    sql("INSERT INTO dbqueue.paused_queues VALUES ('idle')")
    add_worker(sql, patterns=["ma%"])
    idle, mail = reports.queues(db, cap=10)
    assert (idle.paused, idle.due, idle.oldest_age, idle.workers) == (True, Count(0), None, 0)
    assert (mail.paused, str(mail.due), mail.running, mail.workers) == (False, "10+", 2, 1)
    assert 3600 <= mail.oldest_age < 3700


def test_a_scheduled_job_counts_as_due_once_its_time_has_come(db, sql):
    first, _ = add_jobs(sql, 2, "scheduled")
    sql("UPDATE dbqueue.jobs SET run_at = now() WHERE id = %s", [first])
    assert [queue.due for queue in reports.queues(db)] == [Count(1)]


def test_failures_are_grouped_a_window_at_a_time(db, sql):
    add_jobs(sql, 2, "failed", name="old", error="KeyError")
    add_jobs(sql, 3, "failed", name="new", error="OSError", message="disk full")
    groups = reports.failures(db).groups
    assert [(g.name, g.error_type, str(g.count)) for g in groups] == [
        ("new", "OSError", "3"),
        ("old", "KeyError", "2"),
    ]
    assert groups[0].message == "disk full"
    newer = reports.failures(db, window=3)
    older = reports.failures(db, newer.next, window=3)
    assert [g.name for g in newer.groups + older.groups] == ["new", "old"]
    assert older.next is None


def test_a_batch_claims_no_progress_that_it_could_not_count(db, sql):
    sql("INSERT INTO dbqueue.batches (total) VALUES (30)")
    add_jobs(sql, 20, "ready", batch_id=1)
    add_jobs(sql, 3, "failed", batch_id=1)
    assert (reports.batch(db, 1).finished, reports.batch(db, 2)) == (7, None)
    [capped] = reports.batches(db, cap=10)
    assert (capped.finished, str(capped.pending), str(capped.failed)) == (None, "10+", "3")


def test_throughput_has_every_interval(db, sql):
    sql("""INSERT INTO dbqueue.throughput
           SELECT date_trunc('minute', now()) - interval '9 minutes', queue, 4, 3, 1, 2
           FROM unnest('{a,b}'::text[]) AS queue""")
    series = reports.throughput(db, 6, 5)
    assert len(series) == 6
    assert [(i.succeeded, i.errored, i.mean_wait) for i in series if i.attempts] == [(6, 2, 0.5)]
    assert sum(i.attempts for i in reports.throughput(db, queue="a")) == 4


def test_a_worker_lists_what_it_runs(db, sql):
    add_worker(sql, id=4)
    ids = add_jobs(sql, 3, "running", worker_id=4)
    [worker] = reports.workers(db, jobs_each=2)
    assert (worker.running, [job.id for job in worker.jobs]) == (3, ids[:2])


def test_each_reason_for_waiting_is_named(db, sql):
    def why(id):
        return " ".join(why_waiting(db, id))

    [ready] = add_jobs(sql, 1, "ready", name="shop.ping", queue="mail")
    assert "No worker is running" in why(ready)
    add_worker(sql, id=1, patterns=["default"])
    assert "No worker serves its queue" in why(ready)
    add_worker(sql, id=2, names=["other"])
    assert "knows the name “shop.ping”" in why(ready)
    add_worker(sql, id=3, names=["shop.ping"])
    assert "when its turn comes" in why(ready)
    sql("INSERT INTO dbqueue.paused_queues VALUES ('mail')")
    assert why(ready) == "Its queue, “mail”, is paused. Resume it."

    assert "is due in 1 d" in why(*add_jobs(sql, 1, "scheduled"))
    sql("INSERT INTO dbqueue.limits VALUES ('k', 5, '1 minute', 0, now())")
    [limited] = add_jobs(sql, 1, "blocked", blocked_by="rate", rate_key="k")
    assert "rate limit of 5 every 1 min" in why(limited)

    [parent] = add_jobs(sql, 1, "failed", name="charge")
    [child] = add_jobs(sql, 1, "blocked", blocked_by="parents")
    sql("INSERT INTO dbqueue.dependencies VALUES (%s, 0, %s)", [child, parent])
    assert f"job {parent} (charge), which has failed" in why(child)
    assert [job.id for job in reports.children(db, parent)] == [child]
    assert why(parent) == ""


def test_the_worst_problem_comes_first(db, sql):
    def found():
        failed = reports.state_counts(db)["failed"]
        facts = reports.queues(db), reports.workers(db), failed, reports.throughput(db)
        return [problem.text for problem in problems(*facts)]

    add_worker(sql, patterns=["default"])
    add_jobs(sql, 1, "ready")
    assert found() == []
    add_jobs(sql, 1, "failed")
    add_jobs(sql, 2, "ready", queue="mail")
    assert found() == [
        "No worker serves the queue “mail”, where 2 jobs are due.",
        "1 job has failed, and will not run again unless retried.",
    ]
    sql("UPDATE dbqueue.workers SET heartbeat_at = now() - interval '2 minutes'")
    assert found()[0] == "No worker has sent a heartbeat for 2 min."


@pytest.mark.parametrize("state", STATES)
def test_no_report_reads_more_than_a_window_of_a_large_table(db, sql, state):
    """Each state's old jobs lie under 20,000 of one state, and the statistics are stale."""
    sql("INSERT INTO dbqueue.batches (total) VALUES (20000)")
    for other in STATES:
        add_jobs(sql, 3, other, queue="rare", name="rare")
    sql("ANALYZE")
    add_jobs(sql, 20_000, state, batch_id=1)
    filters = [{}, {"names": ["no"]}, {"queues": ["rare"]}, {"batch": 1}, {"error": "No"}]
    lists = [each | {"states": [s]} for each in filters for s in STATES] + filters
    if state == "running":  # read whole: there are only as many as the workers have slots
        lists = [each for each in lists if each.get("states") != ["running"]]
    reads = [
        (reports.state_counts, {"cap": 100}),
        (reports.queues, {"cap": 100}),
        (reports.failures, {"window": 100}),
        (reports.batches, {"cap": 100}),
        *((reports.job_page, {"filters": each, "window": 100, "seconds": 0}) for each in lists),
    ]
    read_so_far = """
        SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
        WHERE relnamespace = 'dbqueue'::regnamespace
    """
    for _statistics in ("stale", "fresh"):
        for report, arguments in reads:
            with db.atomic():
                before = db.value(read_so_far)
                report(db, **arguments)
                assert 0 < db.value(read_so_far) - before < 1000, (report, arguments)
        sql("ANALYZE")
