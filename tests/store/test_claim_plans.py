"""Claiming and finishing read only what they take, whatever else the table holds."""

import pytest

from dbqueue.store import outcomes
from dbqueue.store.claiming import Source, Stretch, claim_jobs
from dbqueue.store.connection import Connection
from dbqueue.store.inline import register_worker

EVERY, NAMED, PATTERN = (
    Source(None, "%", False),
    Source("mail", "mail", False),
    Source(None, "ma%", False),
)
MANY = 50_000


@pytest.fixture
def db(url):
    """A connection whose plans and statistics were all made on an empty table."""
    with Connection(url, "dbqueue") as db:
        db.open().execute("ALTER TABLE dbqueue.jobs SET (autovacuum_enabled = false)")
        db.open().execute("VACUUM ANALYZE")
        yield db


@pytest.fixture
def claim(db):
    worker = register_worker(db)

    def claim(source, limit=10, after=None):
        return claim_jobs(db, worker, 1, source, after, limit, limit).rows

    for source in (EVERY, NAMED, PATTERN) * 6:
        claim(source)
        outcomes.finish_if_owned(db, {1: [1]}, {}, True)
    return claim


def add(db, count, queue="mail", priority=0, state="ready", is_async=False):
    db.execute(
        """INSERT INTO dbqueue.jobs (name, queue, priority, state, is_async, notify)
           SELECT 'job', :queue, :priority, :state, :is_async, false
           FROM generate_series(1, :count)""",
        count=count,
        queue=queue,
        priority=priority,
        state=state,
        is_async=is_async,
    )


def blocks_read(db, work):
    """The buffers of `jobs` and its indexes that `work` touches."""
    touched = """
        SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class
        WHERE oid = 'dbqueue.jobs'::regclass
           OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = 'dbqueue.jobs'::regclass)
    """
    with db.atomic():
        before = db.value(touched)
        result = work()
        return db.value(touched) - before, result


@pytest.mark.parametrize("analyzed", [False, True])
@pytest.mark.parametrize("source", [EVERY, NAMED, PATTERN], ids=["every", "named", "pattern"])
def test_a_claim_takes_its_limit_and_reads_little(db, claim, source, analyzed):
    add(db, MANY)
    if analyzed:
        db.execute("ANALYZE dbqueue.jobs")
    blocks, rows = blocks_read(db, lambda: claim(source))
    assert [row[2] for row in rows] == list(range(1, 11))
    assert db.value("SELECT count(*) FROM dbqueue.jobs WHERE state = 'running'") == 10
    assert blocks < 150


@pytest.mark.parametrize("source", [EVERY, NAMED, PATTERN], ids=["every", "named", "pattern"])
@pytest.mark.parametrize(
    "ahead",
    [{"state": "scheduled"}, {"state": "blocked"}, {"is_async": True}, {"queue": "paused"}],
    ids=str,
)
def test_jobs_that_cannot_run_are_not_read(db, claim, source, ahead):
    add(db, MANY, priority=-1, **ahead)
    if "queue" in ahead:
        db.execute("INSERT INTO dbqueue.paused_queues VALUES ('paused')")
    add(db, 5)
    blocks, rows = blocks_read(db, lambda: claim(source))
    assert [row[2] - MANY for row in rows] == [1, 2, 3, 4, 5]
    assert blocks < 150


def test_a_named_queue_is_not_sought_in_the_index_of_all_queues(db, claim):
    add(db, MANY, queue="bulk", priority=-1)
    db.execute("ANALYZE dbqueue.jobs")  # which now says that every job is in one queue
    add(db, 5)
    blocks, rows = blocks_read(db, lambda: claim(NAMED))
    assert len(rows) == 5 and blocks < 150


@pytest.mark.parametrize("source", [EVERY, NAMED, PATTERN], ids=["every", "named", "pattern"])
def test_a_cursor_skips_what_an_old_snapshot_keeps(db, url, claim, source):
    add(db, MANY + 1000)
    with Connection(url, "dbqueue") as holder:
        holder.open().execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        place = claim(source, MANY)[-1][:3]
        from_the_head, _ = blocks_read(db, lambda: claim(source))
        from_the_cursor, rows = blocks_read(db, lambda: claim(source, after=Stretch(place, False)))
    assert len(rows) == 10
    assert from_the_cursor < 200 < from_the_head / 3


@pytest.mark.parametrize("history", [True, False])
def test_finishing_reads_only_its_own_jobs(db, claim, history):
    add(db, MANY)
    ids = [row[2] for row in claim(EVERY, 20_000)][-10:]
    blocks, (missed, _) = blocks_read(
        db, lambda: outcomes.finish_if_owned(db, {1: ids}, {}, history)
    )
    assert not missed and blocks < 150


def test_only_the_claim_that_holds_a_job_can_end_it(db, claim):
    add(db, 1)
    [(_, _, id, *_)] = claim(EVERY)
    assert outcomes.finish_if_owned(db, {2: [id]}, {}, True)[0] == {id}
    assert outcomes.save_if_owned(db, [{"id": id, "claim": 2, "kind": "failed"}]) == ["lost"]
    assert db.value("SELECT state FROM dbqueue.jobs") == "running"
