"""What a run writes. Each statement names the claim, so a run that lost its job changes nothing."""

from collections.abc import Mapping, Sequence

from dbqueue.store.database import Database, as_array, as_json


def finish_if_owned(
    db: Database, claims: Mapping[int, Sequence[int]], results: Mapping[str, str], history: bool
) -> tuple[set[int], bool]:
    """Record successes, given as ids by claim.

    Returns the ids that were locked, cancelled or lost, and whether any job may be awaited.
    """
    rows = db.rows(
        """
        SELECT finish.* FROM json_each_text(CAST(:claims AS text)::json) AS claim,
        dbqueue.finish_if_owned(claim.key::bigint, claim.value::bigint[],
                                CAST(:results AS text)::jsonb, :history) AS finish
        """,
        claims=as_json({str(claim): as_array(ids) for claim, ids in claims.items()}),
        results=as_json(results) if results else None,
        history=history,
    )
    return {id for missed, _ in rows for id in missed or ()}, any(row[1] for row in rows)


def save_if_owned(db: Database, outcomes: Sequence[Mapping[str, object]]) -> list[str]:
    """Record dbqueue.outcomes. For each, the job's new state, or else `locked` or `lost`."""
    sql = """
        SELECT * FROM dbqueue.save_if_owned(ARRAY(
            SELECT json_populate_recordset(NULL::dbqueue.outcome, CAST(:outcomes AS text)::json)))
    """
    return db.column(sql, outcomes=as_json(outcomes))


def hold_if_owned(db: Database, id: int, claim: int) -> bool:
    """Keep the job from being cancelled or rescued until this transaction ends."""
    sql = """
        SELECT true FROM dbqueue.jobs
        WHERE id = :id AND claim = :claim AND NOT cancelling FOR UPDATE
    """
    return bool(db.value(sql, id=id, claim=claim))


def still_owned(db: Database, ids: Sequence[int]) -> set[tuple[int, int]]:
    """The id and claim of each of these jobs that is running and not cancelled."""
    sql = """
        SELECT job.* FROM unnest(CAST(:ids AS bigint[])) AS wanted, LATERAL (
            SELECT id, claim FROM dbqueue.jobs WHERE id = wanted AND NOT cancelling OFFSET 0) AS job
    """
    return {(id, claim) for id, claim in db.rows(sql, ids=as_array(ids))}


def save_progress_if_owned(db: Database, reports: Sequence[Mapping[str, object]]) -> None:
    # A job that committed its own completion has left `jobs` before its last report is saved.
    # A locked row is being deleted, by a transaction that may stay open: waiting would stall us.
    db.execute(
        """
        INSERT INTO dbqueue.progress (job_id, done, total, message)
        SELECT report.id, done, total, message FROM json_to_recordset(CAST(:reports AS text)::json)
            AS report (id bigint, claim bigint, finished boolean, done float8, total float8,
                       message text)
        WHERE ((SELECT claim FROM dbqueue.jobs WHERE id = report.id) = report.claim
               OR finished AND (SELECT true FROM dbqueue.finished_jobs WHERE id = report.id))
          AND (SELECT true FROM dbqueue.progress WHERE job_id = report.id) IS NOT DISTINCT FROM
              (SELECT true FROM dbqueue.progress WHERE job_id = report.id FOR UPDATE SKIP LOCKED)
        ON CONFLICT (job_id) DO UPDATE
        SET done = excluded.done, total = excluded.total, message = excluded.message
        """,
        reports=as_json(reports),
    )


def read_checkpoint(db: Database, id: int, name: str) -> str | None:
    sql = "SELECT value::text FROM dbqueue.checkpoints WHERE job_id = :id AND name = :name"
    value: str | None = db.value(sql, id=id, name=name)
    return value


def write_checkpoint(db: Database, id: int, name: str, value: str) -> None:
    """The commit of the job's session checks the ownership."""
    db.execute(
        """
        INSERT INTO dbqueue.checkpoints (job_id, name, value)
        VALUES (:id, :name, CAST(:value AS text)::json)
        ON CONFLICT (job_id, name)
        DO UPDATE SET value = excluded.value, saved_at = excluded.saved_at
        """,
        id=id,
        name=name,
        value=value,
    )


def has_written(db: Database) -> bool:
    return bool(db.value("SELECT pg_current_xact_id_if_assigned() IS NOT NULL"))


def label_transaction(db: Database, label: str) -> None:
    """Let a rescuer find this transaction. Unlike set_config(), SET takes no snapshot."""
    db.execute(f"SET LOCAL application_name = '{label}'")


def add_throughput(db: Database, tallies: Sequence[Mapping[str, object]]) -> None:
    db.execute(
        """
        INSERT INTO dbqueue.throughput AS known
            (minute, queue, attempts, succeeded, errored, waited)
        SELECT date_trunc('minute', now()), * FROM json_to_recordset(:tallies)
            AS (queue text, attempts bigint, succeeded bigint, errored bigint, waited float8)
        ORDER BY queue
        ON CONFLICT (minute, queue) DO UPDATE
        SET attempts = known.attempts + excluded.attempts,
            errored = known.errored + excluded.errored,
            succeeded = known.succeeded + excluded.succeeded,
            waited = known.waited + excluded.waited
        """,
        tallies=as_json(tallies),
    )
