"""Recurring jobs. A tick is fired under its schedule's row lock, so it gives exactly one job."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from dbqueue.store.database import Database, as_json

# A schedule from code is in force while some worker that declared it is alive.
_IN_FORCE = "(declared_by IS NULL OR declared_by IN (SELECT id FROM dbqueue.workers))"
_TO_FIRE = f"NOT paused AND {_IN_FORCE} AND name <> ALL (CAST(:skipped AS text[]))"
_RECORD = f"""
    name, recurrence, timezone, catch_up, overlap, job::text, paused, next_at, last_at, last_job_id,
    declared_by IS NOT NULL, {_IN_FORCE},
    NOT overlap AND (SELECT state <> 'failed' FROM dbqueue.jobs WHERE id = last_job_id) IS TRUE
"""


def clock(db: Database) -> datetime:
    now: datetime = db.value("SELECT clock_timestamp()")
    return now


def save_schedules(db: Database, schedules: Sequence[Mapping[str, object]]) -> None:
    """Add or redefine. A schedule keeps its pause, and its next tick unless its times changed."""
    sql = """
        INSERT INTO dbqueue.schedules AS known
            (name, recurrence, timezone, catch_up, overlap, job, declared_by, next_at)
        SELECT name, recurrence, timezone, catch_up, overlap, job, declared_by, next_at
        FROM json_populate_recordset(NULL::dbqueue.schedules, CAST(:schedules AS text)::json)
        ORDER BY name
        ON CONFLICT (name) DO UPDATE
        SET recurrence = excluded.recurrence, timezone = excluded.timezone, job = excluded.job,
            catch_up = excluded.catch_up, overlap = excluded.overlap,
            declared_by = excluded.declared_by,
            next_at = CASE
                WHEN (known.recurrence, known.timezone) = (excluded.recurrence, excluded.timezone)
                THEN known.next_at ELSE excluded.next_at END
    """
    db.execute(sql, schedules=as_json(schedules))


def lock_schedules(db: Database, names: Sequence[str]) -> set[str]:
    """Lock those that exist. Returns the ones that another transaction is holding."""
    sql = """
        SELECT name FROM dbqueue.schedules WHERE name = ANY (:names)
        EXCEPT SELECT * FROM (
            SELECT name FROM dbqueue.schedules WHERE name = ANY (:names) FOR UPDATE SKIP LOCKED
        ) AS locked
    """
    return set(db.column(sql, names=list(names)))


def read_schedules(db: Database, name: str | None = None) -> Sequence[Sequence[Any]]:
    """All of them, or the one of that name, locked."""
    if name is None:
        return db.rows(f"SELECT {_RECORD} FROM dbqueue.schedules ORDER BY name")
    sql = f"SELECT {_RECORD} FROM dbqueue.schedules WHERE name = :name FOR UPDATE"
    return db.rows(sql, name=name)


def schedule_names(db: Database) -> list[str]:
    return db.column("SELECT name FROM dbqueue.schedules")


def lock_due_schedules(db: Database, limit: int, skipped: list[str]) -> Sequence[Sequence[Any]]:
    sql = f"""
        SELECT {_RECORD} FROM dbqueue.schedules
        WHERE {_TO_FIRE} AND next_at <= (SELECT clock_timestamp())
        ORDER BY next_at LIMIT :limit FOR UPDATE SKIP LOCKED
    """
    return db.rows(sql, limit=limit, skipped=skipped)


def seconds_to_next_tick(db: Database, skipped: list[str]) -> float | None:
    sql = f"""
        SELECT date_part('epoch', next_at - clock_timestamp()) FROM dbqueue.schedules
        WHERE {_TO_FIRE} ORDER BY next_at LIMIT 1
    """
    seconds: float | None = db.value(sql, skipped=skipped)
    return seconds


def advance_schedules(db: Database, changes: Sequence[Mapping[str, object]]) -> None:
    """Set whichever of next_at, last_at, last_job_id and paused each change has, by name."""
    sql = """
        UPDATE dbqueue.schedules AS known
        SET (next_at, last_at, last_job_id, paused) = (
            SELECT next_at, last_at, last_job_id, paused
            FROM jsonb_populate_record(known, (SELECT CAST(:changes AS text)::jsonb) -> known.name))
        WHERE name = ANY (ARRAY(SELECT jsonb_object_keys(CAST(:changes AS text)::jsonb)))
    """
    db.execute(sql, changes=as_json({change["name"]: change for change in changes}))


def delete_schedule(db: Database, name: str) -> None:
    db.execute("DELETE FROM dbqueue.schedules WHERE name = :name", name=name)


def abandoned_schedules(db: Database) -> list[str]:
    return db.column(f"SELECT name FROM dbqueue.schedules WHERE NOT {_IN_FORCE}")


def prune_abandoned_schedules(db: Database) -> None:
    """A paused one stays: its next tick may be long past, and it would come back unpaused."""
    sql = f"""
        DELETE FROM dbqueue.schedules WHERE name IN (
            SELECT name FROM dbqueue.schedules
            WHERE NOT paused AND next_at < now() - interval '7 days' AND NOT {_IN_FORCE}
            FOR UPDATE SKIP LOCKED)
    """
    db.execute(sql)
