"""Pausing and resuming queues."""

from dbqueue.store.database import Database


def pause(db: Database, queue: str) -> None:
    sql = "INSERT INTO dbqueue.paused_queues (queue) VALUES (:queue) ON CONFLICT DO NOTHING"
    db.execute(sql, queue=queue)


def resume(db: Database, queue: str) -> None:
    sql = """
        WITH resumed AS (DELETE FROM dbqueue.paused_queues WHERE queue = :queue RETURNING queue)
        SELECT pg_notify('dbqueue.jobs', 'all:') FROM resumed
    """
    db.execute(sql, queue=queue)
