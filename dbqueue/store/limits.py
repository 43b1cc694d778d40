"""Concurrency and rate limits. Each key's row lock serialises the admission of its jobs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dbqueue.store.connection import Connection
from dbqueue.store.database import Database, as_array, as_json

# Statistics that were taken on an empty table would suggest reading all of it.
BY_INDEX = "; ".join(
    f"SET LOCAL {setting} = off"
    for setting in ("enable_seqscan", "enable_bitmapscan", "enable_sort", "jit")
)


class Verdicts(NamedTuple):
    by_id: dict[int, str]  # admitted, unseated, or what it is parked by: concurrency or rate
    seconds: float  # that the database spent


def set_keys_if_owned(
    db: Connection, claim: int, keys: Mapping[int, Mapping[str, str]]
) -> set[int]:
    """Give jobs the limit keys that their declarations ask for. Returns those it could lock."""
    sql = """
        UPDATE dbqueue.jobs
        SET concurrency_key = (SELECT CAST(:keys AS jsonb)) -> id::text ->> 'concurrency_key',
            rate_key = (SELECT CAST(:keys AS jsonb)) -> id::text ->> 'rate_key'
        WHERE ctid = ANY (ARRAY(
            SELECT locked.* FROM unnest(CAST(:ids AS bigint[])) AS wanted, LATERAL (
                SELECT ctid FROM dbqueue.jobs WHERE id = wanted AND claim = :claim
                FOR NO KEY UPDATE SKIP LOCKED) AS locked))
        RETURNING id
    """
    by_id = as_json({str(id): own for id, own in keys.items()})
    return set(db.column(f"{BY_INDEX}; {sql}", claim=claim, ids=as_array(list(keys)), keys=by_id))


def admit_if_owned(
    db: Connection, claim: int, ids: Sequence[int], limits: Sequence[object], seats: int
) -> Verdicts:
    """A job that could not be locked gets no verdict."""
    sql = """
        SELECT * FROM dbqueue.admit_if_owned(:claim, :ids, :limits, :seats);
        SELECT date_part('epoch', clock_timestamp() - now())
    """
    rows, clock = db.results(
        sql, claim=claim, ids=as_array(ids), limits=as_json(limits), seats=seats
    )
    return Verdicts({row[0]: row[1] for row in rows}, clock[0][0])


def refund_starts(db: Connection, key: str, expiry: float, starts: int) -> None:
    sql = "SELECT dbqueue.refund_starts(:key, to_timestamp(:expiry), :starts)"
    db.execute(f"{BY_INDEX}; {sql}", key=key, expiry=expiry, starts=starts)


def advance_lines(db: Database, keys: list[str] | None, limit: int) -> tuple[int, float | None]:
    """How many parked jobs became ready, and the seconds until a key is next due a look."""
    sql = "SELECT * FROM dbqueue.advance_lines(CAST(:keys AS text[]), :limit)"
    [(readied, next_in)] = db.rows(sql, keys=keys, limit=limit)
    return readied, next_in
