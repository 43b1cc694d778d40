"""Taking jobs, and what has to happen before they may be taken or started."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from dbqueue.store.connection import Connection
from dbqueue.store.database import Database, as_array, as_json

# Priority, run_at (in seconds since the epoch) and id: the order in which jobs are claimed.
Place: TypeAlias = tuple[int, float, int]
HEAD: Place = (-(2**31), -1e11, -(2**63) + 1)

# A Place, then name, args, queue, attempt, and JSON with whatever few jobs have.
ClaimedRow: TypeAlias = tuple[int, float, int, str, str, str, int, str | None]

_CLAIM = """
    SELECT * FROM dbqueue.claim_jobs(
        :worker, :claim, :queue, :pattern, :is_async,
        ROW(:priority, to_timestamp(:run_at), :id)::dbqueue.place, :limit, :free)
"""
_CLOCK = "SELECT date_part('epoch', now()), date_part('epoch', clock_timestamp() - now())"


class Claim(NamedTuple):
    rows: list[ClaimedRow]
    at: float  # by the database's clock
    seconds: float  # that the database spent


def claim_jobs(db: Connection, after: Place, **request: object) -> Claim:
    priority, run_at, id = after
    results: Any = db.results(
        f"{_CLAIM}; {_CLOCK}", priority=priority, run_at=run_at, id=id, **request
    )
    rows, [(at, seconds)] = results
    rows.sort()
    return Claim(rows, at, seconds)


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


def set_keys_if_owned(db: Database, claim: int, keys: Mapping[int, Mapping[str, str]]) -> set[int]:
    """Give jobs the limit keys that their declarations ask for. Returns those it could lock."""
    keyed = db.column(
        """
        UPDATE dbqueue.jobs
        SET concurrency_key = (SELECT CAST(:keys AS jsonb)) -> id::text ->> 'concurrency_key',
            rate_key = (SELECT CAST(:keys AS jsonb)) -> id::text ->> 'rate_key'
        WHERE id = ANY (ARRAY(
            SELECT id FROM dbqueue.jobs WHERE id = ANY (CAST(:ids AS bigint[])) AND claim = :claim
            FOR NO KEY UPDATE SKIP LOCKED))
        RETURNING id
        """,
        claim=claim,
        ids=as_array(list(keys)),
        keys=as_json({str(id): own for id, own in keys.items()}),
    )
    return set(keyed)


def admit_if_owned(
    db: Database, claim: int, ids: Sequence[int], limits: Sequence[object], seats: int
) -> dict[int, str]:
    """The verdict for each job that could be locked: admitted, parked or unseated."""
    sql = "SELECT * FROM dbqueue.admit_if_owned(:claim, :ids, :limits, :seats)"
    rows = db.rows(sql, claim=claim, ids=as_array(ids), limits=as_json(limits), seats=seats)
    return {row[0]: row[1] for row in rows}


def advance_lines(db: Database, keys: list[str] | None, limit: int) -> tuple[int, float | None]:
    """How many parked jobs became ready, and the seconds until a key is next due a look."""
    sql = "SELECT * FROM dbqueue.advance_lines(CAST(:keys AS text[]), :limit)"
    [(readied, next_in)] = db.rows(sql, keys=keys, limit=limit)
    return readied, next_in


def has_work_due(db: Database, worker: int, patterns: list[str]) -> bool:
    """Whether a worker that is only to drain the queue has a reason to stay."""
    mine = """
        queue LIKE ANY (CAST(:patterns AS text[]))
        AND queue NOT IN (SELECT queue FROM dbqueue.paused_queues)
    """
    sql = f"""
        SELECT EXISTS (SELECT FROM dbqueue.jobs WHERE state = 'running' AND worker_id = :worker)
            OR EXISTS (SELECT FROM dbqueue.ready_queues('%') AS name,
                       LATERAL (SELECT FROM dbqueue.jobs WHERE state = 'ready' AND queue = name
                                AND run_at <= now() AND {mine} LIMIT 1) AS job
                       WHERE name LIKE ANY (CAST(:patterns AS text[])))
            OR EXISTS (SELECT FROM dbqueue.jobs
                       WHERE state = 'scheduled' AND run_at <= now() AND {mine})
            OR EXISTS (SELECT FROM dbqueue.dependencies WHERE NOT met AND check_at = 'epoch')
            OR EXISTS (SELECT FROM dbqueue.limits, LATERAL (
                           SELECT FROM dbqueue.jobs
                           WHERE rate_key = key AND blocked_by = 'rate' AND {mine} LIMIT 1) AS job
                       WHERE check_at < now() + interval '5 seconds')
            OR EXISTS (SELECT FROM dbqueue.workers, LATERAL (
                           SELECT FROM dbqueue.jobs WHERE state = 'running'
                           AND worker_id = workers.id AND {mine} LIMIT 1) AS job
                       WHERE heartbeat_at < now() - interval '6 seconds'
                          OR backend_pid NOT IN (SELECT pid FROM pg_stat_activity))
    """
    return bool(db.value(sql, worker=worker, patterns=patterns))
