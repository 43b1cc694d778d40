import threading
from contextlib import contextmanager

from dbqueue.store.connection import Connection
from dbqueue.worker.loop import Chore, Loop
from tests.support import eventually


class Doing(Chore):
    def __init__(self, work):
        self.work = work
        self.rounds = 0

    def step(self, db):
        self.rounds += 1
        self.work(db)
        return 0.01


@contextmanager
def running(url, *chores, patience=30):
    loop = Loop("test", Connection(url, "dbqueue"), chores, patience)
    loop.start()
    try:
        yield loop
    finally:
        loop.stop(wait=30)


def test_a_failing_chore_holds_up_no_other_and_is_not_hidden_by_their_success(url, caplog):
    failing, healthy = Doing(lambda db: 1 / 0), Doing(lambda db: failing.wake())
    with running(url, failing, healthy) as loop:
        eventually(lambda: failing.rounds >= 3)
        assert healthy.rounds > 2 * failing.rounds
        assert loop.troubled
        failing.work = lambda db: None
        eventually(lambda: not loop.troubled)
    assert "ZeroDivisionError" in caplog.text


def test_a_round_that_hangs_counts_as_trouble(url):
    over = threading.Event()
    with running(url, Doing(lambda db: over.wait()), patience=0.1) as loop:
        eventually(lambda: loop.troubled)
        over.set()
        eventually(lambda: not loop.troubled)
