"""What goes wrong in production. Each check yields what it finds, and the fix."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import psycopg

from dbqueue.cli.options import Target
from dbqueue.cli.status import Status
from dbqueue.diagnosis import START_ONE, Problem
from dbqueue.durations import MINUTE, describe
from dbqueue.mistakes import explain
from dbqueue.store import vitals
from dbqueue.store.connection import Connection
from dbqueue.store.reports import Reader
from dbqueue.urls import conninfo
from dbqueue.worker.sessions import MOST_ASYNC_CONNECTIONS

MANY_DEAD_ROWS = 50_000
LARGE_TABLE = 256 * 10**6
BYTES_A_ROW = 10_000  # several times what a row and its index entries can take
OWN_CONNECTIONS = 4  # of a process: claiming, saving, upkeep and listening
SETTLING = 10.0  # seconds in which a new worker has heard its first notification
ECHO = 2.0  # seconds to wait for a notification


class Finding(NamedTuple):
    level: Literal["ok", "warning", "critical"]
    text: str
    fix: str | None = None


@dataclass(frozen=True)
class Patient:
    on: Target
    db: Reader
    status: Status
    old_after: float  # seconds, for a transaction


def workers(patient: Patient) -> Iterator[Finding]:
    for problem in patient.status.problems:
        text = problem.text.removesuffix(f" {START_ONE}")  # the fix says that
        yield Finding(problem.level, text, _fix_for(problem, patient.status))
    if names := vitals.unknown_names(patient.db):
        text = f"Workers do not know these jobs, or a parameter of theirs: {', '.join(names)}."
        yield Finding("warning", text, "Deploy the code that has them, or add them to `aliases`.")


def _fix_for(problem: Problem, status: Status) -> str:
    if problem.subject == "failures":
        return "See `dbqueue jobs list --state failed,scheduled`, then `dbqueue jobs retry`."
    queue = next((queue for queue in status.queues if queue.name == problem.queue), None)
    if queue is None:
        return "Look at the workers' logs and hosts." if status.workers else "Run `dbqueue work`."
    if queue.paused:
        return f"Run `dbqueue queues resume {shlex.quote(queue.name)}`."
    if not queue.workers:
        return f"Run `dbqueue work --queues {shlex.quote(queue.name)}`, or add it to a worker."
    return "Add workers or --threads, or give the queue a weight in --queues."


def transactions(patient: Patient) -> Iterator[Finding]:
    for kind, name, owner, seconds in vitals.vacuum_holders(patient.db, patient.old_after):
        quoted = name.replace("'", "''")
        what, fix = {
            "session": (
                f"The transaction of process {name} ({owner})",
                f"End it, or run SELECT pg_terminate_backend({name}). "
                "Set idle_in_transaction_session_timeout.",
            ),
            "prepared": (
                f"The prepared transaction {name!r}",
                f"Run COMMIT PREPARED or ROLLBACK PREPARED '{quoted}'.",
            ),
            "slot": (f"The replication slot {name!r}", "Let its standby catch up, or drop it."),
            "standby": (
                f"A query on a standby ({owner})",
                "End it there, or turn hot_standby_feedback off.",
            ),
        }[kind]
        age = f"for {describe(seconds)}" if seconds else "for over a million transactions"
        yield Finding("critical", f"{what} has kept vacuum from removing dead rows {age}.", fix)


def bloat(patient: Patient) -> Iterator[Finding]:
    if not vitals.server(patient.db).autovacuum:
        fix = "Set autovacuum = on and track_counts = on."
        yield Finding("critical", "Autovacuum is off, so dead rows pile up.", fix)
    for table in vitals.tables(patient.db):
        name = f'"{patient.db.schema}".{table.name}'
        if not table.autovacuum:
            fix = f"Run ALTER TABLE {name} RESET (autovacuum_enabled)."
            yield Finding("critical", f"Autovacuum is off for {name}.", fix)
        if table.dead > max(MANY_DEAD_ROWS, table.live):
            # A busy queue makes this many between two healthy vacuums.
            tended = table.vacuumed_ago is not None and table.vacuumed_ago < 5 * MINUTE
            yield Finding(
                "warning" if tended else "critical",
                f"{name} has {table.dead:,} dead rows and {table.live:,} live ones.",
                f"End old transactions, run VACUUM {name}, and lower autovacuum_naptime.",
            )
        elif table.size > max(LARGE_TABLE, table.live * BYTES_A_ROW):
            yield Finding(
                "warning",
                f"{name} takes {table.size // 10**6:,} MB for {table.live:,} rows.",
                f"Run REINDEX TABLE CONCURRENTLY {name}. VACUUM FULL frees all, but locks it.",
            )


def listener(patient: Patient) -> Iterator[Finding]:
    direct_url = patient.on.settings.direct_url
    polling = "Jobs wait for the next poll."
    fix = "Set direct_url to an address of the primary that passes no pooler or proxy."
    try:
        with Connection(conninfo(direct_url or patient.on.conninfo), patient.db.schema) as ear:
            if ear.is_pooled():
                text = f"Connections go through a pooler, which cannot LISTEN. {polling}"
                yield Finding("critical" if direct_url else "warning", text, fix)
                return
            if not _hears(ear, patient):
                yield Finding("critical", f"A test notification never arrived. {polling}", fix)
    except psycopg.OperationalError as error:
        yield Finding("critical", f"The listener cannot connect. {explain(error)}", fix)
    status = patient.status
    deaf = [
        f"{worker.host}:{worker.pid}"
        for worker in status.workers
        if not worker.listening and (status.now - worker.started_at).total_seconds() > SETTLING
    ]
    if deaf:
        text = f"These workers hear no notifications: {', '.join(deaf[:10])}. {polling}"
        yield Finding("critical", text, fix)


def _hears(ear: Connection, patient: Patient) -> bool:
    """On a channel of its own, so that no worker's traffic passes for the echo."""
    ear.listen("doctor")
    patient.db.notify("doctor", "")
    return bool(list(ear.open().notifies(timeout=ECHO, stop_after=1)))


def connections(patient: Patient) -> Iterator[Finding]:
    # Behind a pooler, workers share what the pooler opens.
    needed = 0 if patient.db.is_pooled() else _peak_connections(patient)
    for setting, most, used, ours in vitals.connection_limits(patient.db):
        fix = f"Raise {setting}, lower --threads or --processes, or use PgBouncer."
        if used > 0.9 * most:
            yield Finding("critical", f"{used} of the {most} connections allowed are in use.", fix)
        elif needed > (room := most - used + ours):
            text = f"With every slot busy, workers need {needed} connections, and {room} are left."
            yield Finding("critical", text, fix)


def _peak_connections(patient: Patient) -> int:
    """Of the workers that are running or, with none, of the one that the settings describe."""
    processes = [(worker.threads, worker.async_slots) for worker in patient.status.workers] or [
        (pool.threads, pool.async_slots)
        for pool in patient.on.settings.pools()
        for _ in range(pool.processes)
    ]
    app = patient.on.app
    kinds = {each.is_async for each in app.declarations.values()} if app else {False}
    return 1 + sum(
        OWN_CONNECTIONS
        + (threads if False in kinds else 0)
        + (min(async_slots, MOST_ASYNC_CONNECTIONS) if True in kinds else 0)
        for threads, async_slots in processes
    )


# Each check, and what is said when it finds nothing.
CHECKS = {
    workers: "Every queue with due jobs has a worker, and keeps up.",
    transactions: "No old transaction holds vacuum back.",
    bloat: "Vacuum keeps up with the tables.",
    listener: "Notifications arrive.",
    connections: "There are enough connections.",
}
