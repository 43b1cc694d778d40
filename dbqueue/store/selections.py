"""Finding jobs in both tables, and changing those that were found."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeAlias

from dbqueue.store.database import Database, as_array

LIVE_STATES = ("scheduled", "ready", "blocked", "running", "failed")
FINISHED_STATES = ("succeeded", "discarded", "cancelled")

# Values by the names in _CONDITIONS, and `states`: a subset of the above.
Filters: TypeAlias = Mapping[str, Any]

_CONDITIONS = {
    "ids": "id = ANY (CAST(:ids AS text)::bigint[])",
    "names": "name = ANY (CAST(:names AS text[]))",
    "queues": "queue = ANY (CAST(:queues AS text[]))",
    "tags": "tags @> CAST(:tags AS text[])",
    "about": "about @> CAST(:about AS text[])",
    "batch": "batch_id = :batch",
    "error": "{error_type} = :error",
}
# The filters that have an index of their own.
_SELECTIVE = {"ids", "tags", "about", "batch"}
_ERROR_TYPE = {"jobs": "error_type", "finished_jobs": "errors -> -1 ->> 'type'"}
# Changes lock their jobs in one order, or two that overlap could deadlock. The expression keeps the
# planner from walking the primary key for it.
_IN_ORDER = "ORDER BY id + 0"
_RECORD = """
    id, name, args::text, queue, priority, state, attempts, run_at, enqueued_at, started_at,
    meta::text, tags, batch_id, errors::text, worker_id
"""


def read_jobs(db: Database, ids: Sequence[int]) -> Sequence[Sequence[Any]]:
    """Whole jobs in the order of their ids, as `JobRecord.from_row` reads them."""
    sql = f"""
        SELECT job.*, done, total, message FROM (
            SELECT {_RECORD}, blocked_by, failed_at, NULL FROM dbqueue.jobs
            WHERE {_CONDITIONS["ids"]}
            UNION ALL
            SELECT {_RECORD}, NULL, finished_at, result::text FROM dbqueue.finished_jobs
            WHERE {_CONDITIONS["ids"]}
        ) AS job LEFT JOIN LATERAL (SELECT * FROM dbqueue.progress WHERE job_id = job.id OFFSET 0)
            AS progress ON true
        ORDER BY id
    """
    return db.rows(sql, ids=as_array(ids))


def find_ids(db: Database, filters: Filters, after: int, limit: int) -> list[int]:
    # Offered an order and a limit, the planner would walk the primary key past a selective index.
    fence = "OFFSET 0" if filters.keys() & _SELECTIVE else ""
    parts = [
        f"(SELECT id FROM (SELECT id FROM {source} {fence}) AS found"
        " WHERE id > :after ORDER BY id LIMIT :limit)"
        for source in _sources(filters)
    ]
    found = " UNION ALL ".join(parts)
    sql = f"SELECT ARRAY(SELECT * FROM ({found}) AS found ORDER BY id LIMIT :limit)"
    ids: list[int] = db.value(sql, after=after, limit=limit, **parameters(filters))
    return ids


def count(db: Database, filters: Filters) -> int:
    counts = " + ".join(f"(SELECT count(*) FROM {source})" for source in _sources(filters))
    total: int = db.value(f"SELECT {counts}", **parameters(filters))
    return total


def cancel(db: Database, filters: Filters) -> int:
    return _change(db, "cancel_jobs", filters, LIVE_STATES, "AND NOT cancelling")


def retry(db: Database, filters: Filters, states: Collection[str]) -> int:
    return _change(db, "retry_jobs", filters, states)


def delete(db: Database, filters: Filters) -> int:
    return _change(db, "delete_jobs", filters, LIVE_STATES + FINISHED_STATES)


def reschedule(db: Database, filters: Filters, run_at: datetime) -> int:
    sources = _sources(filters, ("scheduled", "ready", "blocked"))
    if not sources:
        return 0
    sql = f"""
        WITH moved AS (
            UPDATE dbqueue.jobs
            SET run_at = :run_at, blocked_by = CASE WHEN blocked_by = 'parents' THEN blocked_by END,
                state = CASE WHEN blocked_by = 'parents' THEN state
                             ELSE dbqueue.waiting_state(:run_at) END
            WHERE id = ANY (ARRAY(SELECT id FROM {sources[0]} {_IN_ORDER} FOR NO KEY UPDATE))
            RETURNING run_at
        )
        SELECT count(*), CASE WHEN min(run_at) < clock_timestamp() + interval '2 seconds'
                              THEN pg_notify('dbqueue.jobs', 'all:')::text END
        FROM moved
    """
    moved: int = db.value(sql, run_at=run_at, **parameters(filters))
    return moved


def _change(
    db: Database, function: str, filters: Filters, states: Collection[str], also: str = ""
) -> int:
    sources = _sources(filters, states)
    if not sources:
        return 0
    ids = " || ".join(
        f"ARRAY(SELECT id FROM {source} {also} {_IN_ORDER} FOR UPDATE)" for source in sources
    )
    changed: int = db.value(f"SELECT dbqueue.{function}({ids})", **parameters(filters))
    return changed


def _sources(filters: Filters, states: Collection[str] | None = None) -> list[str]:
    """`table WHERE conditions`, for each table that can hold a match."""
    # Statistics from an empty table make the index of a state look free, so an expression hides it
    # where there is a better one. Otherwise the states are written out, to match those indexes.
    column = "state || ''" if filters.keys() & _SELECTIVE else "state"
    sources = []
    for table, held in (("jobs", LIVE_STATES), ("finished_jobs", FINISHED_STATES)):
        wanted = [s for s in held if s in filters.get("states", held) and s in (states or held)]
        if not wanted:
            continue
        tests = conditions(filters, table)
        if len(wanted) < len(held):
            tests.append("(" + " OR ".join(f"{column} = '{state}'" for state in wanted) + ")")
        where = " AND ".join(tests)
        sources.append(f"dbqueue.{table} WHERE {where or 'true'}")
    return sources


def conditions(filters: Filters, table: str) -> list[str]:
    """The SQL of each filter but `states`."""
    found = (sql for name, sql in _CONDITIONS.items() if name in filters)
    return [sql.replace("{error_type}", _ERROR_TYPE[table]) for sql in found]


def parameters(filters: Filters) -> dict[str, object]:
    params = {name: value for name, value in filters.items() if name in _CONDITIONS}
    return params | {"ids": as_array(params["ids"])} if "ids" in params else params
