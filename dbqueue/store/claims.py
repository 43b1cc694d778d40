"""What has to happen before jobs may be taken, and whether any are left to take."""

from typing import TypeAlias

from dbqueue.store.connection import Connection
from dbqueue.store.database import Database
from dbqueue.store.limits import BY_INDEX

# Priority, run_at (in seconds since the epoch), id, name, args, queue, attempt, and JSON with
# whatever few jobs have.
ClaimedRow: TypeAlias = tuple[int, float, int, str, str, str, int, str | None]
ONLY_A_BATCH = '{"batch_id"'  # how that JSON starts if there is nothing else in it


def adopt_if_owned(db: Database, id: int, claim: int, worker: int, new_claim: int) -> bool:
    """Pass a running job on to another worker."""
    sql = """
        UPDATE dbqueue.jobs SET worker_id = :worker, claim = :new_claim
        WHERE id = :id AND claim = :claim
          AND EXISTS (SELECT FROM dbqueue.workers WHERE id = :worker FOR KEY SHARE)
        RETURNING true
    """
    return bool(db.value(sql, id=id, claim=claim, worker=worker, new_claim=new_claim))


def promote_due_jobs(db: Database, limit: int) -> tuple[int, float | None]:
    """How many became ready, and the seconds until the next is due."""
    [(promoted, next_in)] = db.rows("SELECT * FROM dbqueue.promote_due_jobs(:limit)", limit=limit)
    return promoted, next_in


def has_work_due(db: Connection, worker: int, patterns: list[str]) -> bool:
    """Whether a worker that is only to drain the queue has a reason to stay."""
    sql = " OR ".join(f"EXISTS ({reason})" for reason in _REASONS_TO_STAY)
    return bool(db.value(f"{BY_INDEX}; SELECT {sql}", worker=worker, patterns=patterns))


_PAUSED = "ARRAY(SELECT queue FROM dbqueue.paused_queues)"
_SERVED = f"queue LIKE ANY (CAST(:patterns AS text[])) AND queue <> ALL ({_PAUSED})"
_REASONS_TO_STAY = (
    "SELECT FROM dbqueue.jobs WHERE state = 'running' AND worker_id = :worker",
    f"""SELECT FROM dbqueue.ready_queues('%') AS found (queue), LATERAL (
            SELECT FROM dbqueue.jobs
            WHERE state = 'ready' AND jobs.queue = ANY (ARRAY[found.queue]) AND run_at <= now()
            ORDER BY queue LIMIT 1) AS job
        WHERE {_SERVED}""",
    f"SELECT FROM dbqueue.jobs WHERE state = 'scheduled' AND run_at <= now() AND {_SERVED}",
    "SELECT FROM dbqueue.dependencies WHERE NOT met AND check_at = 'epoch'",
    # A parked job whose turn has come, or whose rate has room again in a few seconds.
    f"""SELECT FROM dbqueue.limits AS rule,
            LATERAL (SELECT greatest(dbqueue.room(rule), (
                SELECT 1 FROM dbqueue.rate_starts
                WHERE key = rule.key AND expires_at < now() + interval '5 seconds' LIMIT 1
            )) OFFSET 0) AS room (size),
            dbqueue.line(rule, room.size, {_PAUSED})
        WHERE state = 'blocked' AND {_SERVED}""",
    # A job of a worker that is about to be declared dead.
    f"""SELECT FROM dbqueue.workers, LATERAL (
            SELECT FROM dbqueue.jobs
            WHERE state = 'running' AND worker_id = workers.id AND {_SERVED} LIMIT 1) AS job
        WHERE heartbeat_at < now() - interval '6 seconds'
           OR backend_pid NOT IN (SELECT pid FROM pg_stat_activity)""",
)
