"""Inserting jobs of which some have a unique key."""

from collections.abc import Sequence

from dbqueue.store.database import Database, as_json
from dbqueue.store.inserts import NewJob

_INSERT = """
    SELECT * FROM dbqueue.insert_unique_jobs(ARRAY(
        SELECT json_populate_recordset(NULL::dbqueue.new_job, CAST(:jobs AS text)::json)))
"""


def insert_unique_jobs(
    db: Database, jobs: Sequence[NewJob], args: Sequence[str]
) -> list[tuple[int, bool]]:
    """For each job its id, and whether that is the id of a twin that was waiting already."""
    # Twins among these jobs meet here, so they are one job even if the database drops their key.
    keys = [job.get("unique_key", position) for position, job in enumerate(jobs)]
    records: dict[str | int, NewJob] = {}
    for key, job, text in zip(keys, jobs, args, strict=True):
        if key not in records:
            records[key] = {**job, "args": text}
        elif job["replace"]:
            kept = {field: records[key].get(field) for field in ("queue", "priority")}
            records[key] = {**job, **kept, "args": text}

    rows = db.rows(_INSERT, jobs=as_json(list(records.values())))
    answers = {key: (id, duplicate) for key, (id, duplicate) in zip(records, rows, strict=True)}
    results = []
    for key in keys:
        results.append(answers[key])
        answers[key] = (answers[key][0], True)
    return results
