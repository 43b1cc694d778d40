"""Inserting jobs."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from sqlalchemy.exc import DBAPIError

from dbqueue.store.database import Database, as_array, as_json

# The fields of a dbqueue.new_job but `args`. Jobs with the same options share one such dict.
NewJob: TypeAlias = Mapping[str, Any]

_TYPES = {
    "name": "text",
    "queue": "text",
    "priority": "integer",
    "is_async": "boolean",
    "tags": "text[]",
    "about": "text[]",
    "concurrency_key": "text",
    "rate_key": "text",
    "batch_id": "bigint",
    "blocked_by": "text",
}
_RECORDS = "ARRAY(SELECT json_populate_recordset(NULL::dbqueue.new_job, CAST(:jobs AS text)::json))"


def insert_job(db: Database, job: NewJob, args: str) -> int:
    id: int = db.rows(_insert_alike(tuple(job), False), **job, args=args)[0][0]
    return id


def insert_jobs(
    db: Database, jobs: Sequence[NewJob], args: Sequence[str], batch_id: int | None = None
) -> list[int]:
    """The ids, in the order of the jobs."""
    shared = {"batch_id": batch_id} if batch_id else {}
    first = {**jobs[0], **shared}
    if len(jobs) == 1:
        return [insert_job(db, first, args[0])]
    if jobs.count(jobs[0]) == len(jobs):
        ids = db.value(_insert_alike(tuple(first), True), **first, args=f"[{','.join(args)}]")
    else:
        sql = f"SELECT array_agg(id) FROM dbqueue.insert_jobs({_RECORDS}) AS id"
        ids = db.value(sql, jobs=_records(jobs, args, shared))
    return sorted(ids)


def insert_dependencies(db: Database, edges: Sequence[Mapping[str, int]]) -> None:
    db.execute(
        """
        INSERT INTO dbqueue.dependencies (job_id, position, parent_id, parent_batch_id)
        SELECT * FROM json_to_recordset(CAST(:edges AS text)::json)
            AS (job_id bigint, position integer, parent_id bigint, parent_batch_id bigint)
        """,
        edges=as_json(edges),
    )


def withdraw_jobs(db: Database, ids: Sequence[int]) -> None:
    """Take back jobs that this transaction inserted."""
    db.execute("SELECT dbqueue.delete_jobs(CAST(:ids AS text)::bigint[])", ids=as_array(ids))


def is_database_error(error: Exception) -> bool:
    """Whether the error came from a statement, and so has aborted the transaction anyway."""
    return hasattr(error, "sqlstate") or isinstance(error, DBAPIError)


def _records(jobs: Sequence[NewJob], args: Sequence[str], shared: NewJob) -> str:
    """The jobs as JSON. Of those that would wake the same workers, only one does."""
    records = []
    topics = set()
    for job, text in zip(jobs, args, strict=True):
        topic = (job["queue"], "is_async" in job, "blocked_by" in job, job.get("wait"))
        notify = topic not in topics or "run_at" in job
        topics.add(topic if "run_at" not in job else None)
        records.append({**job, **shared, "args": text, "notify": notify})
    return as_json(records)


@lru_cache(maxsize=512)
def _insert_alike(fields: tuple[str, ...], many: bool) -> str:
    """An INSERT that names only the fields in use: every parameter costs microseconds."""
    values = {field: f"CAST(:{field} AS {_TYPES[field]})" for field in fields if field in _TYPES}
    if "meta" in fields:
        values["meta"] = "CAST(:meta AS text)::json"
    now = "(SELECT clock_timestamp())" if many else "clock_timestamp()"
    values |= {"run_at": now, "state": "'ready'"}
    if "run_at" in fields or "wait" in fields:
        due = "CAST(:run_at AS timestamptz)"
        if "wait" in fields:
            due = f"{now} + make_interval(secs => CAST(:wait AS float8))"
        values |= {"run_at": due, "state": f"dbqueue.waiting_state({due})"}
    if "blocked_by" in fields:
        values["state"] = "'blocked'"
    values |= {"args": "args", "notify": "n = 1"} if many else {"args": "CAST(:args AS text)::json"}
    insert = f"INSERT INTO dbqueue.jobs ({', '.join(values)})"
    if not many:
        return f"{insert} VALUES ({', '.join(values.values())}) RETURNING id"
    return f"""
        WITH job AS (
            {insert} SELECT {", ".join(values.values())}
            FROM json_array_elements(CAST(:args AS text)::json) WITH ORDINALITY AS each (args, n)
            RETURNING id
        ) SELECT array_agg(id) FROM job
    """
