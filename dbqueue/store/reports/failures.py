"""Failed jobs, grouped by job and exception."""

from dataclasses import dataclass
from datetime import datetime

from dbqueue.store.reports.jobs import summaries
from dbqueue.store.reports.reader import Count, Reader

MOST_GROUPS = 100


@dataclass(frozen=True)
class FailureGroup:
    name: str
    error_type: str | None
    count: Count
    first_at: datetime | None
    last_at: datetime | None
    newest_id: int
    message: str | None  # of the newest job


@dataclass(frozen=True)
class Failures:
    groups: list[FailureGroup]  # the largest first
    left_out: int  # smaller groups, past MOST_GROUPS
    next: int | None  # the `before` that gives older failed jobs, if the window was full


def failures(db: Reader, before: int | None = None, window: int | None = None) -> Failures:
    """The groups among the newest `window` failed jobs with an id below `before`."""
    sql = """
        SELECT name, error_type, count(*), min(failed_at), max(failed_at), max(id),
               count(*) OVER (), sum(count(*)) OVER (), min(min(id)) OVER ()
        FROM (
            SELECT id, name, error_type, failed_at FROM dbqueue.jobs
            WHERE state = 'failed' AND id < :before ORDER BY id DESC LIMIT :window
        ) AS newest
        GROUP BY name, error_type ORDER BY count(*) DESC, name, error_type LIMIT :most
    """
    window = window or db.cap()
    rows = db.rows(sql, before=before or 2**63 - 1, window=window, most=MOST_GROUPS)
    if not rows:
        return Failures([], 0, None)
    group_count, job_count, lowest_id = rows[0][6:]
    full = job_count == window
    partial = full or before is not None
    messages = {job.id: job.error_message for job in summaries(db, [row[5] for row in rows])}
    groups = [
        FailureGroup(name, error, Count(count, partial), first, last, id, messages.get(id))
        for name, error, count, first, last, id, *_ in rows
    ]
    return Failures(groups, group_count - len(groups), lowest_id if full else None)
