"""Deleting what is old, a chunk at a time. Each function returns whether there may be more."""

from datetime import timedelta

from dbqueue.store.database import Database

CHUNK = 2000


def prune_history(db: Database, keep: float) -> bool:
    return _prune(db, "prune_history", keep)


def prune_failed(db: Database, keep: float) -> bool:
    return _prune(db, "prune_failed", keep)


def prune_leftovers(db: Database, keep: float) -> bool:
    return _prune(db, "prune_leftovers", keep)


def merge_receipts(db: Database) -> bool:
    return bool(db.value("SELECT dbqueue.merge_receipts() AND dbqueue.merge_receipts()"))


def _prune(db: Database, function: str, keep: float) -> bool:
    sql = f"SELECT dbqueue.{function}(:keep, {CHUNK}) = {CHUNK}"
    return bool(db.value(sql, keep=timedelta(seconds=keep)))
