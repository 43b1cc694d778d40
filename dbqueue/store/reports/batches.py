"""Batches, and how far each has come."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from dbqueue.store.reports.reader import Count, Reader


@dataclass(frozen=True)
class BatchReport:
    id: int
    name: str | None
    total: int
    created_at: datetime
    finished_at: datetime | None
    cancelled_at: datetime | None
    pending: Count
    failed: Count

    @property
    def finished(self) -> int | None:
        """Members that succeeded or were dropped. None while too many are left to count them."""
        left = self.pending + self.failed
        return None if left.capped else self.total - left.value

    @property
    def state(self) -> str:
        if self.cancelled_at:
            return "cancelled"
        return "running" if self.pending else "failed" if self.failed else "finished"


def batches(
    db: Reader, before: int | None = None, size: int = 25, cap: int | None = None
) -> list[BatchReport]:
    """The newest first. They share `cap`: a batch gets what smaller ones leave of it."""
    sql = """
        SELECT id, name, total, created_at, finished_at, cancelled_at, closed_at IS NOT NULL
        FROM dbqueue.batches WHERE id < :before ORDER BY id DESC LIMIT :size
    """
    rows = db.rows(sql, before=before or 2**63 - 1, size=size)
    open_ids = [row[0] for row in sorted(rows, key=lambda row: row[2]) if not row[-1]]
    counts, cap = {}, cap or db.cap()
    for place, id in enumerate(open_ids):
        pending, failed = counts[id] = _left(db, id, max(cap, 0) // (len(open_ids) - place))
        cap -= (pending + failed).value
    none_left = (Count(0), Count(0))
    fields: list[Any] = [(*row[:-1], *counts.get(row[0], none_left)) for row in rows]
    return [BatchReport(*each) for each in fields]


def batch(db: Reader, id: int) -> BatchReport | None:
    return next((found for found in batches(db, id + 1, 1) if found.id == id), None)


def members(states: str, column: str) -> str:
    """SQL for a column of the batch :batch's rows in `jobs`. `states` names a parameter."""
    # One probe a state: before Postgres 17, a list of them may be filtered outside the index.
    return f"""
        SELECT job.* FROM unnest(CAST({states} AS text[])) AS wanted, LATERAL (
            SELECT {column} FROM dbqueue.jobs WHERE batch_id = :batch AND state = wanted OFFSET 0
        ) AS job
    """


def _left(db: Reader, id: int, cap: int) -> tuple[Count, Count]:
    sql = f"""
        SELECT (SELECT count(*) FROM ({members(":pending", "1")} LIMIT :cap + 1) AS pending),
               (SELECT count(*) FROM ({members(":failed", "1")} LIMIT :cap + 1) AS failed)
    """
    unfinished = ["blocked", "ready", "running", "scheduled"]
    [(pending, failed)] = db.rows(sql, batch=id, cap=cap, pending=unfinished, failed=["failed"])
    return Count.up_to(cap, pending), Count.up_to(cap, failed)
