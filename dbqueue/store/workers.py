"""Which workers are alive, and what becomes of the jobs of those that are not."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from dbqueue.store.connection import Connection
from dbqueue.store.database import Database, as_array, as_json
from dbqueue.store.limits import BY_INDEX


def label(worker: int) -> str:
    """The application_name of a worker's transactions, which `remove_worker` ends."""
    return f"dbqueue {worker}"


def register(db: Database, worker: Mapping[str, object]) -> bool:
    """Returns whether the worker was unknown: new, or declared dead."""
    sql = """
        INSERT INTO dbqueue.workers
            (id, host, pid, queues, patterns, names, threads, async_slots, listening, isolates)
        SELECT id, host, pid, queues, patterns, names, threads, async_slots, listening, isolates
        FROM json_populate_record(NULL::dbqueue.workers, CAST(:worker AS text)::json)
        ON CONFLICT (id) DO NOTHING RETURNING true
    """
    return bool(db.value(sql, worker=as_json(worker)))


def read_presence(db: Database, worker: int) -> tuple[bool, float] | None:
    """Whether the worker's row says that it listens, and the seconds since its heartbeat."""
    sql = """
        SELECT listening, date_part('epoch', now() - heartbeat_at) FROM dbqueue.workers
        WHERE id = :worker
    """
    rows = db.rows(sql, worker=worker)
    return (rows[0][0], rows[0][1]) if rows else None


def set_listening(db: Database, worker: int, listening: bool) -> None:
    sql = "UPDATE dbqueue.workers SET listening = :listening WHERE id = :worker"
    db.execute(sql, worker=worker, listening=listening)


def beat(db: Connection, workers: Sequence[int]) -> None:
    # Behind a pooler the backend is not the worker's own, so its end says nothing of the worker.
    sql = """
        UPDATE dbqueue.workers
        SET heartbeat_at = clock_timestamp(), backend_pid = DEFAULT, server_started_at = CASE
            WHEN pg_backend_pid() = :pid THEN pg_postmaster_start_time() ELSE 'epoch' END
        WHERE id = ANY (CAST(:workers AS bigint[]))
    """
    db.execute(sql, workers=as_array(workers), pid=db.open().info.backend_pid)


def rescue_from_silent_workers(
    db: Database, witnessed: float, closed_patience: float, patience: float
) -> list[str]:
    """Returns the workers that it removed, as host:pid."""
    return db.column(
        "SELECT dbqueue.rescue_from_silent_workers(:witnessed, :closed_patience, :patience)",
        witnessed=timedelta(seconds=witnessed),
        closed_patience=timedelta(seconds=closed_patience),
        patience=timedelta(seconds=patience),
    )


def remove_worker(
    db: Database, worker: int, death: str | None, timed_out: Sequence[int] = ()
) -> bool:
    """Returns false if a lock was in the way. `death` is None after an orderly exit.

    The next worker to claim the jobs in `timed_out` records their timeout.
    """
    sql = """
        SELECT dbqueue.remove_worker(:worker, CAST(:death AS text), CAST(:ids AS text)::bigint[])
    """
    return bool(db.value(sql, worker=worker, death=death, ids=as_array(timed_out)))


def release_claims(db: Database, worker: int, claims: Sequence[int]) -> None:
    sql = "SELECT dbqueue.release_jobs(:worker, :claims, NULL)"
    db.execute(sql, worker=worker, claims=as_array(claims))


def claims_of(db: Connection, worker: int) -> set[tuple[int, int]]:
    """The id and the claim of each job that a worker holds."""
    sql = "SELECT id, claim FROM dbqueue.jobs WHERE state = 'running' AND worker_id = :worker"
    return {(id, claim) for id, claim in db.rows(f"{BY_INDEX}; {sql}", worker=worker)}


def is_cancelling(db: Database, id: int, claim: int) -> bool | None:
    """None if this database has no job under that claim."""
    sql = "SELECT cancelling FROM dbqueue.jobs WHERE id = :id AND claim = :claim"
    cancelling: bool | None = db.value(sql, id=id, claim=claim)
    return cancelling


def running_for(db: Database, worker: int) -> list[tuple[int, str, float]]:
    """The id, the name and the seconds since the claim of each job that a worker holds."""
    sql = """
        SELECT id, name, date_part('epoch', now() - started_at) FROM dbqueue.jobs
        WHERE state = 'running' AND worker_id = :worker
    """
    return [(id, name, seconds) for id, name, seconds in db.rows(sql, worker=worker)]
