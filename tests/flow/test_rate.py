import time

import pytest

import dbqueue
from dbqueue import Concurrency, Rate
from dbqueue.running.run import RETURNED, Outcome
from tests.flow.stepped import ids
from tests.support import eventually

HOUR = 3600


def declare(app, limit, per=HOUR, name="send", concurrency=None, **rule):
    @app.job(name=name, rate=Rate(limit, per, **rule), concurrency=concurrency)
    def send(account: int = 0) -> None: ...

    return send


def test_the_window_slides(app, engine, stepped):
    send = declare(app, 3)
    worker = stepped()
    app.enqueue_all(engine, [send.call()] * 2)
    worker.end(*worker.take())
    worker.sweep(after=HOUR / 2)
    app.enqueue_all(engine, [send.call()] * 9)
    started = []
    for wait in (0, HOUR / 2 - 60, 120, HOUR / 2 - 120, 120):
        worker.sweep(after=wait)
        started.append(len(worker.take()))
    assert started == [1, 0, 2, 0, 1]
    assert {job.blocked_by for job in app.jobs(engine, state="blocked")} == {"rate"}


def test_keys_are_apart_and_a_group_spans_jobs(app, engine, stepped, states):
    mail, text = (declare(app, 1, name=name, key="{account}", group="api") for name in "ab")
    app.enqueue_all(engine, [mail.call(1), text.call(1), text.call(2), mail.call(2)])
    stepped().take()
    assert states() == ["running", "blocked", "running", "blocked"]


def test_a_plain_insert_is_held_to_the_rate(app, engine, stepped, sql, states):
    declare(app, 2).enqueue(engine)
    sql("INSERT INTO dbqueue.jobs (name) VALUES ('send'), ('send')")
    stepped().take()
    assert states() == ["running", "running", "blocked"]


def test_a_retry_is_a_start(app, engine, stepped):
    declare(app, 1).enqueue(engine)
    worker = stepped()
    worker.end(*worker.take(), outcome=Outcome("retried", 0))
    assert worker.take() == []


def test_a_job_with_no_free_slot_spends_no_start(app, engine, stepped):
    app.enqueue_all(engine, [declare(app, 2).call()] * 2)
    worker = stepped()
    runs = worker.claim()
    assert worker.admit(runs, seats=1) == ["admitted", "unseated"]
    worker.end(runs[1], outcome=RETURNED)
    assert ids(worker.take()) == [runs[1].id]


def test_a_start_that_did_not_happen_is_given_back_and_no_other(app, engine, stepped):
    refs = app.enqueue_all(engine, [declare(app, 3).call()] * 5)
    worker = stepped()
    [interrupted], [unstarted], [_] = worker.take(1), worker.take(1), worker.take()
    interrupted.began = time.monotonic()
    worker.end(interrupted, unstarted, outcome=RETURNED)
    assert ids(worker.take()) == [refs[0].id]
    worker.sweep(after=HOUR + 2)
    assert len(worker.take()) == 3


def test_a_worker_that_starts_jobs_too_late_allows_itself_longer(app, engine, stepped):
    declare(app, 1, per=60).enqueue(engine)
    worker = stepped()
    for _ in range(7):
        [run] = worker.take()
        run.began = run.start_by + 0.001
        worker.end(run, outcome=RETURNED)
    before = time.monotonic()
    [run] = worker.take()
    assert run.start_by > before + run.declaration.rate.leeway + 0.2


def test_room_that_a_cancelled_job_leaves_is_used_within_the_window(app, engine, stepped):
    refs = app.enqueue_all(engine, [declare(app, 1).call()] * 2)
    one, two = stepped(), stepped()
    [first] = one.claim(1)
    assert two.take() == []
    app.jobs(engine, id=first.id).cancel()
    one.end(first, outcome=RETURNED)
    two.sweep()
    assert ids(two.take()) == [refs[1].id]


def test_a_release_may_shorten_the_window(app, engine, stepped):
    declare(app, 1, per=24 * HOUR).enqueue(engine)
    worker = stepped()
    worker.end(*worker.take())
    app.enqueue_all(engine, [declare(app, 1, per=60).call()] * 2)
    started = []
    for wait in (0, 62, 62):
        worker.sweep(after=wait)
        started.append(len(worker.take()))
    assert started == [0, 1, 1]


def test_a_window_may_be_shortened_after_a_start_was_given_back(app, engine, stepped):
    declare(app, 1).enqueue(engine)
    worker = stepped()
    worker.end(*worker.take(), outcome=RETURNED)
    worker.end(*worker.take())
    ref = declare(app, 1, per=60).enqueue(engine)
    assert worker.take() == []
    worker.sweep(after=62)
    assert ids(worker.take()) == [ref.id]


def test_a_shortened_window_forgets_no_start(app, engine, stepped):
    worker = stepped()
    for wait in (HOUR - 62, 0):  # the first start is left to expire just after a new window would
        declare(app, 2).enqueue(engine)
        worker.end(*worker.take())
        worker.sweep(after=wait)
    declare(app, 2, per=60).enqueue(engine)
    assert worker.take() == []


@pytest.mark.parametrize("keyed", ["rate", "concurrency"])
def test_a_key_held_by_one_limit_does_not_use_up_the_other(app, engine, stepped, keyed):
    if keyed == "rate":
        send = declare(app, 1, key="{account}", concurrency=Concurrency(2))
    else:
        send = declare(app, 2, concurrency=Concurrency(1, key="{account}"))
    refs = app.enqueue_all(engine, map(send.call, [1] * 5 + [2]))
    worker = stepped()
    started = []
    for _ in refs:
        started += worker.take()
        worker.lines.step(worker.db)
    assert ids(started) == [refs[0].id, refs[-1].id]


def test_a_spent_rate_does_not_move_a_whole_line_about(app, engine, stepped):
    app.enqueue_all(engine, [declare(app, 1, concurrency=Concurrency(1)).call()] * 9)
    worker = stepped()
    worker.end(*worker.take())
    for _ in range(4):
        assert worker.take() == []
        worker.lines.step(worker.db)
    assert [job.blocked_by for job in app.jobs(engine)].count("rate") == 1


def test_an_idle_key_leaves_no_rows(app, engine, stepped, sql):
    declare(app, 1).enqueue(engine)
    worker = stepped()
    worker.end(*worker.take())
    worker.sweep(after=HOUR + 2)
    assert sql("SELECT key FROM dbqueue.limits UNION SELECT key FROM dbqueue.rate_starts") == []


def test_a_burst_waits_for_a_short_window_and_not_for_a_long_one(app, engine, work, states):
    slow, quick = declare(app, 1), declare(app, 1, per=0.2, name="quick")
    app.enqueue_all(engine, [slow.call()] * 2 + [quick.call()] * 3)
    work(app)
    assert states() == ["blocked"]


def test_a_very_short_window_still_lets_jobs_start(app, engine, states):
    app.enqueue_all(engine, [declare(app, 1, per=0.001).call()] * 10)
    with dbqueue.Worker(app):
        eventually(lambda: not states())
    assert {job.attempts for job in app.jobs(engine)} == {1}
