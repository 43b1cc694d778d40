"""What stands between a job and its start: its parents, its limits, its queue and the workers."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from dbqueue.store.reports.jobs import JobSummary, summaries
from dbqueue.store.reports.reader import Reader

MOST_RELATIVES = 50


@dataclass(frozen=True)
class Relative:
    kind: str  # job or batch
    id: int
    name: str | None
    state: str | None  # None if it is uncommitted, deleted or pruned
    met: bool


@dataclass(frozen=True)
class Obstacles:
    state: str
    name: str
    queue: str
    attempts: int
    run_at: datetime
    now: datetime
    blocked_by: str | None
    cancelling: bool
    unknown_since: datetime | None
    paused: bool
    workers: int
    serving: int  # the workers that serve its queue
    knowing: int  # those of them that know its name
    limit_key: str | None  # of the limit that blocks it
    capacity: int | None
    per: timedelta | None


def obstacles(db: Reader, id: int) -> Obstacles | None:
    """None for a job that is finished or gone."""
    sql = """
        SELECT state, name, queue, attempts, run_at, clock_timestamp(), blocked_by, cancelling,
               unknown_since, queue IN (SELECT queue FROM dbqueue.paused_queues), staff.*,
               blocking.key, capacity, per
        FROM dbqueue.jobs AS job, LATERAL (
            SELECT count(*), count(*) FILTER (WHERE job.queue LIKE ANY (patterns)),
                   count(*) FILTER (WHERE job.queue LIKE ANY (patterns) AND name = ANY (names))
            FROM dbqueue.workers
        ) AS staff, LATERAL (
            SELECT CASE blocked_by WHEN 'rate' THEN rate_key
                                   WHEN 'concurrency' THEN concurrency_key END
        ) AS blocking (key)
        LEFT JOIN LATERAL (SELECT * FROM dbqueue.limits WHERE key = blocking.key OFFSET 0)
            AS rule ON true
        WHERE id = :id
    """
    return next((Obstacles(*row) for row in db.rows(sql, id=id)), None)


def parents(db: Reader, id: int) -> list[Relative]:
    """Up to MOST_RELATIVES of them, those that it still waits for first."""
    sql = """
        SELECT CASE WHEN parent_id IS NULL THEN 'batch' ELSE 'job' END,
               coalesce(parent_id, parent_batch_id),
               coalesce((SELECT name FROM dbqueue.jobs WHERE id = parent_id),
                        (SELECT name FROM dbqueue.finished_jobs WHERE id = parent_id),
                        (SELECT name FROM dbqueue.batches WHERE id = parent_batch_id)),
               coalesce(dbqueue.state_of(parent_id), (
                   SELECT CASE WHEN succeeded_at IS NOT NULL THEN 'succeeded'
                               WHEN cancelled_at IS NOT NULL THEN 'cancelled'
                               WHEN finished_at IS NOT NULL THEN 'failed' ELSE 'running' END
                   FROM dbqueue.batches WHERE id = parent_batch_id)),
               met
        FROM (
            (SELECT * FROM dbqueue.dependencies WHERE job_id = :id AND NOT met LIMIT :most)
            UNION ALL
            (SELECT * FROM dbqueue.dependencies WHERE job_id = :id AND met LIMIT :most)
            LIMIT :most
        ) AS edge ORDER BY met, position
    """
    return [Relative(*row) for row in db.rows(sql, id=id, most=MOST_RELATIVES)]


def children(db: Reader, id: int) -> list[JobSummary]:
    """Up to MOST_RELATIVES of the jobs that run after this one."""
    sql = """
        SELECT job_id FROM dbqueue.dependencies WHERE parent_id = ANY (ARRAY[:id])
        ORDER BY parent_id LIMIT :most
    """
    return summaries(db, sorted(set(db.column(sql, id=id, most=MOST_RELATIVES))))
