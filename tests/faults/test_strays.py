import threading

import psycopg

import dbqueue
from dbqueue.store import workers
from dbqueue.worker import strays
from tests.support import eventually


def test_jobs_that_are_running_or_unsaved_are_no_strays(app, url, engine, sql, monkeypatch, caplog):
    looks, runs = [], []
    claims_of = workers.claims_of
    monkeypatch.setattr(strays, "INTERVAL", 0.01)
    monkeypatch.setattr(workers, "claims_of", lambda *args: looks.append(1) or claims_of(*args))
    gates = {"unsaved": threading.Event(), "running": threading.Event()}
    wait = app.job(lambda gate: runs.append(gate) or gates[gate].wait(60), name="wait")
    unsaved, running = app.enqueue_all(engine, map(wait.call, gates))

    with dbqueue.Worker(app):
        eventually(lambda: len(runs) == 2)
        with psycopg.connect(url) as locker:
            locker.execute("SELECT FROM dbqueue.jobs WHERE id = %s FOR UPDATE", [unsaved.id])
            gates["unsaved"].set()
            looks.clear()
            eventually(lambda: len(looks) > 5)
        gates["running"].set()
        assert unsaved.wait(30) and running.wait(30)
    assert sorted(runs) == ["running", "unsaved"]
    assert "has lost the outcomes" not in caplog.text
