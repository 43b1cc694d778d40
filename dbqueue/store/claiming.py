"""The claim: the one statement between a notification and a job's start."""

from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from psycopg.sql import quote

from dbqueue.store.connection import Connection
from dbqueue.store.database import qualify

# Priority, run_at (in seconds since the epoch) and id: the order in which jobs are claimed.
Place: TypeAlias = tuple[int, float, int]

_LAST_PRIORITY = 2**31 - 1
_HEAD = f"'(-2147483648,-infinity,-9223372036854775807,{_LAST_PRIORITY})'"
_CLOCK = "SELECT date_part('epoch', now()), date_part('epoch', clock_timestamp())"


class Source(NamedTuple):
    """The jobs of one kind in the queue `queue`, or else in those that are LIKE `pattern`."""

    queue: str | None
    pattern: str
    is_async: bool


class Stretch(NamedTuple):
    """The jobs after a place: all of them, or those of its priority."""

    after: Place
    one_priority: bool


class Claimed(NamedTuple):
    rows: list[Any]  # ClaimedRows, in order
    at: float  # by the database's clock
    seconds: float  # that the database spent


def claim_jobs(
    db: Connection,
    worker: int,
    claim: int,
    source: Source,
    stretch: Stretch | None,
    limit: int,
    free: int,
) -> Claimed:
    """Up to `limit` jobs, of a stretch or from the head. `free` of them will start at once."""
    where = _HEAD
    if stretch is not None:
        priority, run_at, id = stretch.after
        last = priority if stretch.one_priority else _LAST_PRIORITY
        where = f"ROW({priority:d}, to_timestamp({run_at:f}), {id:d}, {last:d})"
    function, quoted_source = _spelled(db.schema, source)
    call = f"{function}({worker:d}, {claim:d}, {quoted_source}, {where}, {limit:d}, {free:d})"
    results: Any = db.script(f"SELECT * FROM {call}; {_CLOCK}")
    rows, [(began, ended)] = results
    rows.sort()
    return Claimed(rows, ended, ended - began)


@lru_cache(maxsize=4096)
def _spelled(schema: str, source: Source) -> tuple[str, str]:
    return qualify("dbqueue.claim_jobs", schema), ", ".join(map(quote, source))


def mark_async_jobs(db: Connection, names: list[str], after: int | None) -> int | None:
    """Look at the jobs after an id, or else at the newest. Returns the id to go on from."""
    sql = """
        WITH recent AS (
            SELECT id FROM dbqueue.jobs
            WHERE id > coalesce(:after, (SELECT max(id) FROM dbqueue.jobs) - 10000)
            ORDER BY id LIMIT 10000
        ), marked AS (
            UPDATE dbqueue.jobs SET is_async = true WHERE id = ANY (ARRAY(
                SELECT id FROM dbqueue.jobs
                WHERE id BETWEEN (SELECT min(id) FROM recent) AND (SELECT max(id) FROM recent)
                  AND name = ANY (:names) AND NOT is_async AND claim IS NULL
                FOR NO KEY UPDATE SKIP LOCKED))
            RETURNING queue
        )
        -- The last few are looked at again: a lower id may yet commit.
        SELECT greatest(max(id) - 100, :after),
               (SELECT count(pg_notify('dbqueue.jobs', 'async:' || queue)) FROM marked)
        FROM recent
    """
    seen: int | None = db.value(sql, names=names, after=after)
    return seen
