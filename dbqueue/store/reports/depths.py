"""How many jobs are in each state, and in each queue."""

from dataclasses import dataclass

from dbqueue.store.reports.reader import Count, Reader
from dbqueue.store.selections import LIVE_STATES

MOST_QUEUES = 200

# Each state's index, by its order. Without one, the planner may count along the primary key.
_INDEXED = {
    "ready": "dbqueue.jobs WHERE state = 'ready' ORDER BY is_async, priority",
    "running": "dbqueue.jobs WHERE state = 'running' ORDER BY worker_id",
    "scheduled": "dbqueue.jobs WHERE state = 'scheduled' ORDER BY run_at",
    "blocked": "dbqueue.jobs WHERE state = 'blocked' ORDER BY id",
    "failed": "dbqueue.jobs WHERE state = 'failed' ORDER BY id",
    "discarded": "dbqueue.finished_jobs WHERE state = ANY ('{discarded}') ORDER BY state, id",
    "cancelled": "dbqueue.finished_jobs WHERE state = ANY ('{cancelled}') ORDER BY state, id",
}


@dataclass(frozen=True)
class QueueReport:
    name: str
    due: Count  # ready, or scheduled for a time that has come
    running: int
    oldest_age: float | None  # seconds for which its oldest due job has been due
    paused: bool
    workers: int  # how many serve it
    succeeded: int  # attempts in the last hour
    errored: int


def state_counts(db: Reader, cap: int | None = None) -> dict[str, Count]:
    live, history = cap or db.cap(), cap or db.cap("finished_jobs")
    caps = {state: live if state in LIVE_STATES else history for state in _INDEXED}
    counts = ", ".join(
        f"(SELECT count(*) FROM (SELECT FROM {source} LIMIT :{state} + 1) AS some_jobs) AS {state}"
        for state, source in _INDEXED.items()
    )
    # Successes have no index of their own: they are the history less the rest.
    sql = f"""
        SELECT counts.*, CASE WHEN greatest(discarded, cancelled) <= :cap THEN (
            SELECT count(*) - discarded - cancelled FROM (
                SELECT FROM dbqueue.finished_jobs ORDER BY id
                LIMIT :cap + 1 + discarded + cancelled) AS history
        ) ELSE (
            SELECT count(*) FILTER (WHERE state = 'succeeded') FROM (
                SELECT state FROM dbqueue.finished_jobs ORDER BY id DESC LIMIT :cap / 5) AS newest
        ) END
        FROM (SELECT {counts} OFFSET 0) AS counts
    """
    [(*counted, succeeded)] = db.rows(sql, cap=history, **caps)
    found = {state: Count.up_to(caps[state], n) for state, n in zip(caps, counted, strict=True)}
    dropped = {state: found.pop(state) for state in ("discarded", "cancelled")}
    unsure = Count(0, capped=any(count.capped for count in dropped.values()))
    return found | {"succeeded": Count.up_to(history, succeeded) + unsure} | dropped


def queues(db: Reader, cap: int | None = None) -> list[QueueReport]:
    """The queues that have due or running jobs, are paused, or ran a job in the last hour.

    Those with ready jobs share `cap`. Of more than MOST_QUEUES, the deepest are given.
    """
    sql = """
        WITH RECURSIVE hop (queue) AS (
            (SELECT queue FROM dbqueue.jobs WHERE state = 'ready' ORDER BY queue LIMIT 1)
            UNION ALL
            SELECT (SELECT queue FROM dbqueue.jobs WHERE state = 'ready' AND queue > hop.queue
                    ORDER BY queue LIMIT 1)
            FROM hop WHERE queue IS NOT NULL
        ), named AS (
            SELECT queue FROM hop WHERE queue IS NOT NULL LIMIT 5 * :most
        ), share AS (
            SELECT least(:cap, 10 ^ floor(log(2.0 * :cap / least(count(*) + 0.001, :cap))))::bigint
                   AS size, 2000 / greatest(count(*), 1) AS hops
            FROM named
        ), ready AS (
            SELECT queue, least(counted, size) AS due, counted > size AS capped,
                   -- Past the counted jobs, the oldest is at the head of some priority.
                   least(oldest, CASE WHEN counted > size THEN (
                       WITH RECURSIVE head AS (
                           SELECT false AS is_async, -2147483649 AS priority, oldest AS run_at
                           UNION ALL
                           SELECT next.* FROM head, LATERAL (
                               SELECT is_async, priority::bigint, run_at FROM dbqueue.jobs AS job
                               WHERE state = 'ready' AND queue = ANY (ARRAY[named.queue])
                                 AND (is_async, priority) > (head.is_async, head.priority)
                               ORDER BY queue, is_async, job.priority, run_at LIMIT 1) AS next)
                       SELECT min(run_at) FROM (SELECT run_at FROM head LIMIT hops + 1) AS heads
                   ) END) AS oldest
            FROM named, share, LATERAL (
                SELECT count(*), min(run_at) FROM (
                    SELECT run_at FROM dbqueue.jobs
                    WHERE state = 'ready' AND queue = ANY (ARRAY[named.queue])
                    ORDER BY queue, is_async LIMIT size + 1) AS front
            ) AS front (counted, oldest)
        ), overdue AS (
            SELECT queue, count(*) AS due, min(run_at) AS oldest FROM (
                SELECT queue, run_at FROM dbqueue.jobs WHERE state = 'scheduled' AND run_at <= now()
                ORDER BY run_at LIMIT :cap / 10) AS front
            GROUP BY queue
        ), parts (queue, due, capped, oldest, running, paused, succeeded, errored) AS (
            SELECT *, 0, false, 0, 0 FROM ready
            UNION ALL
            SELECT queue, due, sum(due) OVER () >= :cap / 10, oldest, 0, false, 0, 0 FROM overdue
            UNION ALL
            SELECT queue, 0, false, NULL, count(*), false, 0, 0 FROM (
                SELECT queue FROM dbqueue.jobs WHERE state = 'running'
                ORDER BY worker_id LIMIT :cap) AS held GROUP BY queue
            UNION ALL
            SELECT queue, 0, false, NULL, 0, true, 0, 0 FROM dbqueue.paused_queues
            UNION ALL
            SELECT queue, 0, false, NULL, 0, false, sum(succeeded), sum(errored)
            FROM dbqueue.throughput WHERE minute > now() - interval '1 hour' GROUP BY queue
        ), staff AS (
            SELECT patterns, count(*) AS workers FROM dbqueue.workers GROUP BY patterns
        )
        SELECT queue, sum(due)::bigint, bool_or(capped), sum(running)::bigint,
               date_part('epoch', clock_timestamp() - min(oldest)),
               bool_or(paused),
               (SELECT coalesce(sum(workers), 0)::int FROM staff WHERE queue LIKE ANY (patterns)),
               sum(succeeded)::bigint, sum(errored)::bigint
        FROM parts GROUP BY queue ORDER BY bool_or(paused) DESC, sum(due) DESC, queue LIMIT :most
    """
    rows = db.rows(sql, cap=cap or db.cap(), most=MOST_QUEUES)
    found = (QueueReport(name, Count(due, capped), *rest) for name, due, capped, *rest in rows)
    return sorted(found, key=lambda queue: queue.name)


def queue_names(db: Reader) -> list[str]:
    """Those that are paused, or ran a job in the last hour."""
    sql = """
        SELECT queue FROM dbqueue.throughput WHERE minute > now() - interval '1 hour'
        UNION SELECT queue FROM dbqueue.paused_queues ORDER BY queue
    """
    return db.column(sql)
