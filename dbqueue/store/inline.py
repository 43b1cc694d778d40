"""Statements for running jobs inside a test's transaction."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from dbqueue.store import workers
from dbqueue.store.claims import ClaimedRow
from dbqueue.store.connection import new_id
from dbqueue.store.database import Database, as_array


def register_worker(db: Database) -> int:
    id = new_id()
    row = {"host": "test", "pid": 0, "queues": "*", "patterns": [], "names": [], "listening": False}
    workers.register(db, {"id": id, "threads": 1, "async_slots": 1, "isolates": False, **row})
    return id


def claim_next(
    db: Database, worker: int, claim: int, until: datetime | None, skip: Sequence[int]
) -> ClaimedRow | None:
    """Claim the next job, also if it is only due by `until`. Limits do not hold it back."""
    sql = """
        UPDATE dbqueue.jobs
        SET state = 'ready', blocked_by = NULL, run_at = least(run_at, clock_timestamp()),
            unique_key = NULL
        WHERE id = (
            SELECT id FROM dbqueue.jobs
            WHERE (state IN ('ready', 'scheduled') OR blocked_by <> 'parents')
              AND run_at <= greatest(clock_timestamp(), CAST(:until AS timestamptz))
              AND id <> ALL (CAST(:skip AS text)::bigint[])
              AND queue NOT IN (SELECT queue FROM dbqueue.paused_queues)
            ORDER BY greatest(run_at, (SELECT clock_timestamp())), priority, run_at, id LIMIT 1)
        RETURNING id
    """
    id = db.value(sql, until=until, skip=as_array(skip))
    sql = """
        SELECT claimed.* FROM dbqueue.jobs AS job, dbqueue.claim_jobs(
            :worker, :claim, job.queue, NULL, job.is_async,
            ROW(job.priority, job.run_at, job.id - 1, job.priority), 1, 1) AS claimed
        WHERE job.id = :id
    """
    rows: Any = id and db.rows(sql, worker=worker, claim=claim, id=id)
    return tuple(rows[0]) if rows else None


def writing_depth(db: Database) -> int:
    """How many of the open transaction and its savepoints have written."""
    sql = """
        SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'transactionid'
    """
    depth: int = db.value(sql)
    return depth
