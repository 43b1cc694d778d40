"""Plans that were made for empty tables stay on the right indexes once the tables are full."""

import pytest

from dbqueue.store import outcomes, workflows

MANY = 5000
FILL = f"""
    INSERT INTO dbqueue.batches (total) SELECT 1 FROM generate_series(1, {MANY});
    INSERT INTO dbqueue.jobs (name, state, notify, batch_id, blocked_by)
    SELECT 'job', 'blocked', false, greatest(n - 100, 1), 'parents'
    FROM generate_series(1, {MANY}) AS n;
    INSERT INTO dbqueue.finished_jobs
        (id, run_at, enqueued_at, finished_at, priority, attempts, state, queue, name, args)
    SELECT {MANY} + n, now(), now(), now(), 0, 1, 'succeeded', 'default', 'job', '{{}}'
    FROM generate_series(1, {MANY}) AS n;
    INSERT INTO dbqueue.receipts
    SELECT n, true, '{{}}' FROM generate_series(9, {MANY}) AS n;
    -- Job 1 has all the finished jobs for parents, and waits for the last. The others wait for one.
    INSERT INTO dbqueue.dependencies (job_id, position, parent_id, met, check_at)
    SELECT 1, n, {MANY} + n, n < {MANY}, 'infinity'::timestamptz
    FROM generate_series(1, {MANY}) AS n
    UNION ALL
    SELECT n, 0, {MANY} + n, false, 'infinity' FROM generate_series(2, {MANY}) AS n;
    INSERT INTO dbqueue.waiters SELECT n, now() FROM generate_series(1, {MANY}) AS n;
    INSERT INTO dbqueue.progress SELECT n, 0 FROM generate_series(1, {MANY}) AS n;
    INSERT INTO dbqueue.checkpoints SELECT n, 'a', '1' FROM generate_series(1, {MANY}) AS n;
    UPDATE dbqueue.jobs SET claim = 1 WHERE id = 7
"""
# For an index these count entries and blocks: a scan that filters inside one returns few entries.
READ = """
    SELECT relname, pg_stat_get_xact_tuples_returned(oid), pg_stat_get_xact_blocks_fetched(oid)
    FROM pg_class WHERE relnamespace = 'dbqueue'::regnamespace
"""
STATEMENTS = {
    "release": lambda db: (
        workflows.announce_ends(db, [2 * MANY]),
        workflows.resolve_dependencies(db, 1000),
    ),
    "settle": lambda db: workflows.settle_batches(db, [1, 2, MANY]),
    "sweep": lambda db: workflows.open_batches(db, MANY // 2, 10),
    "status": lambda db: workflows.read_batch(db, 7),
    "cancel": lambda db: workflows.mark_batch_cancelled(db, MANY - 7),
    "seal": lambda db: workflows.seal_batch(db, 7, 1, {}),
    "parents": lambda db: workflows.parent_results(db, 7),
    "fates": lambda db: workflows.fates_of(db, [7, MANY + 7, 3 * MANY]),
    "waiters": lambda db: (workflows.await_ends(db, [7]), workflows.stop_awaiting(db, [7, 8])),
    "checkpoint": lambda db: outcomes.read_checkpoint(db, 7, "a"),
    "progress": lambda db: outcomes.save_progress_if_owned(db, [{"id": 7, "claim": 1, "done": 1}]),
}


@pytest.mark.parametrize("history", ["new", "analyzed", "emptied"])
def test_statements_read_few_rows(db, sql, history):
    tables = [name for (name,) in sql("SELECT tablename FROM pg_tables WHERE schemaname='dbqueue'")]
    for table in tables:
        sql(f"ALTER TABLE dbqueue.{table} SET (autovacuum_enabled = off, vacuum_truncate = off)")
    if history == "emptied":
        with db.open().transaction(force_rollback=True):
            db.open().execute(FILL)
        sql("ALTER TABLE dbqueue.jobs ALTER id RESTART")
        sql("ALTER TABLE dbqueue.batches ALTER id RESTART")
    if history != "new":
        sql("VACUUM ANALYZE")
    for statement in STATEMENTS.values():  # which caches the plans inside functions
        statement(db)
    sql("DELETE FROM dbqueue.waiters")
    sql(FILL)

    excess = {}
    for name, statement in STATEMENTS.items():
        with db.atomic():
            before = {table: counts for table, *counts in db.rows(READ)}
            statement(db)
            for table, rows, blocks in db.rows(READ):
                rows, blocks = rows - before[table][0], blocks - before[table][1]
                if rows > 100 or blocks > 40:
                    excess[name, table] = rows, blocks
    assert not excess, str(excess)
    assert sql("SELECT id FROM dbqueue.jobs WHERE state = 'ready' ORDER BY id") == [(1,), (MANY,)]


def test_settling_reads_none_of_the_members_that_are_done(db, sql):
    sql("ALTER TABLE dbqueue.jobs SET (autovacuum_enabled = off)")
    sql(f"""
        INSERT INTO dbqueue.batches (total) VALUES ({MANY});
        INSERT INTO dbqueue.jobs (name, state, notify, batch_id)
        SELECT 'job', 'ready', false, 1 FROM generate_series(1, {MANY})
    """)
    sql(f"DELETE FROM dbqueue.jobs WHERE id < {MANY}")
    entries = "SELECT pg_stat_get_xact_tuples_returned('dbqueue.jobs_batch'::regclass)"
    with db.atomic():
        before = db.value(entries)
        assert not workflows.settle_batches(db, [1])
        assert db.value(entries) - before < 10
