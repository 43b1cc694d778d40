"""Batches, dependencies and waiters: everything that follows from the end of another job."""

from collections.abc import Mapping, Sequence
from typing import Any

from dbqueue.store.database import Database, as_array, as_json


def create_batch(db: Database, name: str | None) -> int:
    sql = "INSERT INTO dbqueue.batches (name) VALUES (:name) RETURNING id"
    id: int = db.value(sql, name=name)
    return id


def seal_batch(db: Database, id: int, total: int, callbacks: Mapping[str, object]) -> None:
    """Workers leave a batch alone until now, even if its iterable has committed a part of it."""
    db.execute(
        """
        UPDATE dbqueue.batches
        SET total = :total, (on_success, on_failure, on_finish) = (
            SELECT * FROM jsonb_to_record(CAST(:callbacks AS text)::jsonb)
                AS (on_success jsonb, on_failure jsonb, on_finish jsonb))
        WHERE id = :id
        """,
        id=id,
        total=total,
        callbacks=as_json(callbacks),
    )
    if not total:
        db.execute("SELECT dbqueue.settle_batch(CAST(:id AS bigint), p_empty => true)", id=id)


def withdraw_batch(db: Database, id: int) -> None:
    """Take back a batch that this transaction created, and its members."""
    sql = """
        WITH batch AS (DELETE FROM dbqueue.batches WHERE id = :id)
        SELECT dbqueue.delete_jobs(ARRAY(SELECT id FROM dbqueue.jobs WHERE batch_id = :id))
    """
    db.execute(sql, id=id)


def mark_batch_cancelled(db: Database, id: int) -> None:
    sql = """
        UPDATE dbqueue.batches SET cancelled_at = clock_timestamp()
        WHERE id = :id AND closed_at IS NULL AND cancelled_at IS NULL
    """
    db.execute(sql, id=id)


def read_batch(db: Database, id: int) -> Sequence[Any] | None:
    """The fields of a BatchStatus."""
    sql = """
        SELECT id, name, total, members.*, created_at, failed_at, finished_at, succeeded_at,
               cancelled_at
        FROM dbqueue.batches, LATERAL (
            SELECT count(*) FILTER (WHERE state <> 'failed'),
                   count(*) FILTER (WHERE state = 'failed')
            FROM dbqueue.jobs WHERE batch_id = batches.id
        ) AS members (pending, failed)
        WHERE id = :id
    """
    return next(iter(db.rows(sql, id=id)), None)


def settle_batches(db: Database, ids: Sequence[int]) -> bool:
    """Enqueue the callbacks that are due. Returns whether any batch moved on."""
    sql = "SELECT bool_or(dbqueue.settle_batch(id)) FROM unnest(CAST(:ids AS text)::bigint[]) AS id"
    return bool(db.value(sql, ids=as_array(ids)))


def open_batches(db: Database, after: int, limit: int) -> list[int]:
    sql = "SELECT dbqueue.open_batches(CAST(:after AS bigint), CAST(:limit AS integer))"
    return db.column(sql, after=after, limit=limit)


def announce_ends(db: Database, ids: Sequence[int]) -> None:
    db.execute("SELECT dbqueue.announce_ends(CAST(:ids AS text)::bigint[])", ids=as_array(ids))


def resolve_dependencies(db: Database, limit: int) -> tuple[int, bool]:
    """How many children became ready, and whether to call again at once."""
    sql = "SELECT * FROM dbqueue.resolve_dependencies(:limit)"
    [(readied, more)] = db.rows(sql, limit=limit)
    return readied, more


def parent_results(db: Database, id: int) -> Sequence[Sequence[Any]]:
    """Each parent's id, name and result, and whether that was pruned, in the order of `after`."""
    sql = """
        SELECT parent_id, parent.name, parent.result::text,
               parent.id IS NULL AND dbqueue.state_of(-parent_id) IS NOT NULL
        FROM dbqueue.dependencies AS edge
        LEFT JOIN LATERAL (SELECT * FROM dbqueue.finished_jobs WHERE id = edge.parent_id OFFSET 0)
            AS parent ON true
        WHERE job_id = :id ORDER BY position
    """
    return db.rows(sql, id=id)


def await_ends(db: Database, ids: Sequence[int]) -> None:
    """Ask to be told, for the next hour, when these jobs end."""
    sql = """
        INSERT INTO dbqueue.waiters SELECT id, now() + interval '1 hour'
        FROM unnest(CAST(:ids AS bigint[])) AS id ORDER BY id
        ON CONFLICT (job_id) DO UPDATE SET expires_at = excluded.expires_at
    """
    db.execute(sql, ids=as_array(ids))


def stop_awaiting(db: Database, ids: Sequence[int]) -> None:
    db.execute("SELECT dbqueue.stop_awaiting(CAST(:ids AS text)::bigint[])", ids=as_array(ids))


def fates_of(db: Database, ids: Sequence[int]) -> dict[int, str]:
    """The state of each job. One that cannot be seen is `uncommitted` or `deleted`."""
    sql = "SELECT id, dbqueue.fate_of_job(id) FROM unnest(CAST(:ids AS text)::bigint[]) AS id"
    return {row[0]: row[1] for row in db.rows(sql, ids=as_array(ids))}


def result_was_pruned(db: Database, id: int) -> bool:
    return db.value("SELECT dbqueue.state_of(CAST(:receipt AS bigint))", receipt=-id) is not None
