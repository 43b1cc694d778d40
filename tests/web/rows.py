"""Rows in any state, without a worker."""

import json

from dbqueue.store.selections import FINISHED_STATES


def add_jobs(sql, count, state, error=None, message="it broke", **columns):
    """Returns their ids. `columns` are those of the state's table."""
    values = {"state": state, "name": "shop.ping", "queue": "default", "args": "{}", "priority": 0}
    computed = {"id": "nextval('dbqueue.jobs_id_seq')", "run_at": "now()", "enqueued_at": "now()"}
    if error := error or ("ValueError" if state == "failed" else None):
        entry = {"type": error, "message": message, "at": "2030-01-01T00:00:00+00:00", "attempt": 1}
        values["errors"] = json.dumps([entry | {"traceback": f"Traceback:\n{error}: {message}"}])
    if state in FINISHED_STATES:
        table, values["attempts"], computed["finished_at"] = "finished_jobs", 1, "now()"
    else:
        table = "jobs"
        values |= {"error_type": error, "notify": False}
    if state == "scheduled":
        computed["run_at"] = "now() + interval '1 day 1 minute'"
    elif state == "failed":
        computed["failed_at"] = "now()"
    elif state == "running":
        computed |= {"started_at": "now()", "claim": "1"}
    values |= columns
    computed |= {name: f"%({name})s" for name in values}
    statement = f"""
        INSERT INTO dbqueue.{table} ({", ".join(computed)})
        SELECT {", ".join(computed.values())} FROM generate_series(1, {count}) RETURNING id
    """
    return [id for (id,) in sql(statement, values)]


def add_worker(sql, id=1, patterns=("%",), names=("shop.ping",), host="web-1"):
    sql(
        "INSERT INTO dbqueue.workers VALUES (%s, %s, 100, '*', %s, %s, 10, 100, true)",
        [id, host, list(patterns), list(names)],
    )
