"""Deleting what is old, a chunk at a time. Each function returns whether there may be more."""

from datetime import timedelta

from dbqueue.store.database import Database


def prune_history(db: Database, keep: float, chunk: int) -> bool:
    return _prune(db, "prune_history", keep, chunk)


def prune_failed(db: Database, keep: float, chunk: int) -> bool:
    return _prune(db, "prune_failed", keep, chunk)


def prune_leftovers(db: Database, keep: float, chunk: int) -> bool:
    return _prune(db, "prune_leftovers", keep, chunk)


def merge_receipts(db: Database) -> bool:
    return bool(db.value("SELECT dbqueue.merge_receipts() AND dbqueue.merge_receipts()"))


def _prune(db: Database, function: str, keep: float, chunk: int) -> bool:
    sql = f"SELECT dbqueue.{function}(:keep, :chunk) = :chunk"
    return bool(db.value(sql, keep=timedelta(seconds=keep), chunk=chunk))
