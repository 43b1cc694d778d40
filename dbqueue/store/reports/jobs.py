"""A job as one line of a list: enough to recognise it, however large it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from dbqueue.store.database import as_array
from dbqueue.store.reports.reader import Reader


@dataclass(frozen=True)
class JobSummary:
    id: int
    name: str
    queue: str
    state: str
    priority: int
    attempts: int
    run_at: datetime
    enqueued_at: datetime
    started_at: datetime | None
    worker_id: int | None
    args: str  # the start of their JSON
    error_type: str | None  # of the last error
    error_message: str | None
    finished_at: datetime | None  # also of a failed job
    blocked_by: str | None
    done: float | None  # its progress
    total: float | None


# Postgres would unpack the whole of a huge value to give its start.
_SUMMARY = """
    id, name, queue, state, priority, attempts, run_at, enqueued_at, started_at, worker_id,
    CASE WHEN pg_column_size(args) < 4000 THEN left(args::text, 200) ELSE '{…}' END,
    errors -> -1 ->> 'type', left(errors -> -1 ->> 'message', 200)
"""


def summaries(db: Reader, ids: Sequence[int]) -> list[JobSummary]:
    """Those of the jobs that exist, in the order given."""
    sql = f"""
        SELECT job.*, done, total
        FROM unnest(CAST(:ids AS bigint[])) WITH ORDINALITY AS wanted (job_id, place), LATERAL (
            SELECT {_SUMMARY}, failed_at, blocked_by FROM dbqueue.jobs WHERE id = job_id
            UNION ALL
            SELECT {_SUMMARY}, finished_at, NULL FROM dbqueue.finished_jobs WHERE id = job_id
            LIMIT 1
        ) AS job LEFT JOIN LATERAL (SELECT * FROM dbqueue.progress WHERE job_id = job.id OFFSET 0)
            AS progress ON true
        ORDER BY place
    """
    return [JobSummary(*row) for row in db.rows(sql, ids=as_array(ids))] if ids else []
