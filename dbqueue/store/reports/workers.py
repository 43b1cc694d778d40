"""The processes that run jobs, and what each is running."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from dbqueue.store.reports.jobs import JobSummary, summaries
from dbqueue.store.reports.reader import Reader

MOST_JOBS = 500  # listed, over all workers


@dataclass(frozen=True)
class WorkerReport:
    id: int
    host: str
    pid: int
    queues: str  # as given to --queues
    threads: int
    async_slots: int
    listening: bool
    started_at: datetime
    silent_for: float  # seconds since its last heartbeat
    running: int  # the jobs that it holds, which includes those claimed ahead
    jobs: list[JobSummary]  # the longest held first


def workers(db: Reader, jobs_each: int = 10) -> list[WorkerReport]:
    sql = """
        SELECT id, host, pid, queues, threads, async_slots, listening, started_at,
               date_part('epoch', clock_timestamp() - heartbeat_at), held.count,
               coalesce(held.ids[1 : least(:each, :most / count(*) OVER ())], '{}')
        FROM dbqueue.workers, LATERAL (
            SELECT count(*), array_agg(id ORDER BY started_at, id) AS ids FROM (
                SELECT id, started_at FROM dbqueue.jobs
                WHERE state = 'running' AND worker_id = ANY (ARRAY[workers.id])
                ORDER BY worker_id LIMIT 10000) AS job
        ) AS held
        ORDER BY host, pid
    """
    rows = db.rows(sql, each=jobs_each, most=MOST_JOBS)
    found = summaries(db, [id for row in rows for id in row[-1]])
    jobs = {job.id: job for job in found if job.state == "running"}
    fields: list[Any] = [(*row[:-1], [jobs[id] for id in row[-1] if id in jobs]) for row in rows]
    return [WorkerReport(*each) for each in fields]


def job_names(db: Reader) -> list[str]:
    """The names that some worker knows."""
    sql = """
        SELECT DISTINCT unnest(names) FROM (SELECT DISTINCT names FROM dbqueue.workers) AS releases
        ORDER BY 1
    """
    return db.column(sql)
