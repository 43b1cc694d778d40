"""Which jobs a worker takes, and in which order."""

import random
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest


@pytest.fixture
def seen():
    return []


@pytest.fixture
def note(app, seen):
    @app.job
    def note(label):
        seen.append(label)

    return note


@pytest.mark.parametrize("queues", ["*", "q*", "q0"])
def test_priority_goes_first_then_run_at_then_id(app, engine, work, note, seen, queues):
    dice, past = random.Random(1), datetime.now(UTC) - timedelta(hours=1)
    keys = [(dice.randint(-2, 2), dice.randint(0, 3), index) for index in range(600)]
    spread = 1 if queues == "q0" else 7
    calls = [
        note.set(
            queue=f"q{index % spread}", priority=priority, run_at=past + timedelta(seconds=second)
        ).call(index)
        for priority, second, index in keys
    ]
    app.enqueue_all(engine, calls)
    work(app, threads=1, queues=queues)
    assert seen == [index for *_, index in sorted(keys)]


def test_an_earlier_queue_is_emptied_first_whatever_the_priorities(app, engine, work, note, seen):
    app.enqueue_all(engine, [note.set(priority=-5).call("default")] * 200)
    app.enqueue_all(engine, [note.set(queue="high", priority=5).call("high")] * 200)
    note.set(queue="other").enqueue(engine, "other")
    work(app, threads=1, queues="high, default")
    assert seen == ["high"] * 200 + ["default"] * 200


def test_queues_share_the_work_by_weight(app, engine, work, note, seen):
    for queue in ("a", "b", "c"):
        app.enqueue_all(engine, [note.set(queue=queue).call(queue)] * 20_000)
    work(app, threads=1, queues="a:5,b:3,c")
    shares = Counter(seen[:27_000])
    assert [shares[queue] for queue in "abc"] == pytest.approx([15_000, 9_000, 3_000], rel=0.1)
    assert len(seen) == 60_000


def test_weights_hold_when_jobs_are_claimed_one_by_one(app, engine, work, seen):
    @app.job
    def slow(label):
        seen.append(label)
        time.sleep(0.02)

    for queue in ("a", "b"):
        app.enqueue_all(engine, [slow.set(queue=queue).call(queue)] * 30)
    work(app, threads=1, queues="a:3,b")
    assert Counter(seen[:32])["a"] == pytest.approx(24, abs=2)


def test_a_pattern_finds_its_jobs_behind_many_others(app, engine, work, note, seen, sql):
    app.enqueue_all(engine, [note.set(queue="mailXbulk", priority=-1).call("other")] * 5000)
    for queue in ("mail_us", "mail_eu", "mail_"):
        note.set(queue=queue).enqueue(engine, queue)
    work(app, threads=1, queues="mail_*")
    assert seen == ["mail_us", "mail_eu", "mail_"]
    assert sql("SELECT count(*) FROM dbqueue.jobs WHERE state = 'ready'") == [(5000,)]


def test_a_queue_name_is_only_text(app, engine, work, note, seen):
    name = "it's :name %s \\ dbqueue.jobs; --"
    note.set(queue=name).enqueue(engine, "ran")
    work(app, queues=name)
    assert seen == ["ran"]


def test_no_job_runs_before_its_time_even_if_it_is_called_ready(app, work, note, seen, sql):
    sql(
        """INSERT INTO dbqueue.jobs (name, args, run_at, state)
           SELECT %s, '{"label": 1}', now() + interval '1 hour', unnest(ARRAY[NULL, 'ready'])""",
        [note.name],
    )
    work(app)
    assert seen == []
    assert sql("SELECT state FROM dbqueue.jobs ORDER BY id") == [("scheduled",), ("ready",)]
