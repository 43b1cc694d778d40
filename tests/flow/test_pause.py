import pytest

import dbqueue
from dbqueue import Call
from tests.flow.stepped import ids
from tests.support import eventually


def test_pause_and_resume_belong_to_the_callers_transaction(app, isolated, stepped):
    worker = stepped()
    refs = app.enqueue_all(isolated, [Call("send", queue="mail")] * 2)
    with isolated.begin() as caller:
        app.pause(caller, "mail")
        app.pause(caller, " mail ")
        assert ids(worker.claim(1)) == [refs[0].id]
    with isolated.begin() as caller:
        app.resume(caller, "mail")
        app.resume(caller, "never paused")
        assert worker.claim() == []
    assert ids(worker.claim()) == [refs[1].id]


@pytest.mark.parametrize("queues", ["*", "mail,other", "ma*,o*", "mail:5,other"])
def test_a_worker_passes_over_a_paused_queue_and_is_woken_by_its_resume(app, engine, queues):
    ran = []
    send = app.job(name="send")(lambda: ran.append(dbqueue.current().queue))
    app.pause(engine, "mail")
    app.enqueue_all(engine, [send.set(queue=queue).call() for queue in ["mail"] * 300 + ["other"]])
    with dbqueue.Worker(app, queues=queues, threads=1, poll_interval=600):
        eventually(lambda: app.jobs(engine, state="succeeded").count())
        assert ran == ["other"]
        app.resume(engine, "mail")
        eventually(lambda: len(ran) == 301)


def test_a_burst_does_not_wait_for_a_paused_queue(app, engine, work, states):
    app.pause(engine, "default")
    app.job(name="send")(lambda: None).enqueue(engine)
    work(app)
    assert states() == ["ready"]
