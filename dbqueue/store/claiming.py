"""The claim: the one statement between a notification and a job's start."""

from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from psycopg.sql import quote

from dbqueue.store.connection import Connection
from dbqueue.store.database import qualify

# Priority, run_at (in seconds since the epoch) and id: the order in which jobs are claimed.
Place: TypeAlias = tuple[int, float, int]

_HEAD = "'(-2147483648,-infinity,-9223372036854775807)'"
_CLOCK = "SELECT date_part('epoch', now()), date_part('epoch', clock_timestamp())"


class Source(NamedTuple):
    """The jobs of one kind in the queue `queue`, or else in those that are LIKE `pattern`."""

    queue: str | None
    pattern: str
    is_async: bool


class Claimed(NamedTuple):
    rows: list[Any]  # ClaimedRows, in order
    at: float  # by the database's clock
    seconds: float  # that the database spent


def claim_jobs(
    db: Connection,
    worker: int,
    claim: int,
    source: Source,
    after: Place | None,
    limit: int,
    free: int,
) -> Claimed:
    """Up to `limit` jobs, from the head or after a place. `free` of them will start at once."""
    place = f"ROW({after[0]:d}, to_timestamp({after[1]:f}), {after[2]:d})" if after else _HEAD
    function, quoted_source = _spelled(db.schema, source)
    call = f"{function}({worker:d}, {claim:d}, {quoted_source}, {place}, {limit:d}, {free:d})"
    results: Any = db.script(f"SELECT * FROM {call}; {_CLOCK}")
    rows, [(began, ended)] = results
    rows.sort()
    return Claimed(rows, ended, ended - began)


@lru_cache(maxsize=4096)
def _spelled(schema: str, source: Source) -> tuple[str, str]:
    return qualify("dbqueue.claim_jobs", schema), ", ".join(map(quote, source))
