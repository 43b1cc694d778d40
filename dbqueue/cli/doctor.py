"""`dbqueue doctor`."""

import sys
from collections.abc import Iterator
from typing import Any

import click
import psycopg

from dbqueue.cli.checks import CHECKS, Finding, Patient
from dbqueue.cli.options import Target, shared_options, target
from dbqueue.cli.output import colored, json_option, show, show_json, table
from dbqueue.cli.status import Status
from dbqueue.durations import parse_duration
from dbqueue.errors import SetupError
from dbqueue.mistakes import explain
from dbqueue.store import vitals
from dbqueue.store.reports import Reader
from dbqueue.store.version import current_revision, require_schema
from dbqueue.urls import redacted


@click.command("doctor")
@click.option(
    "--old-after",
    metavar="DURATION",
    default="5m",
    show_default=True,
    help="How long a transaction may stay open.",
)
@json_option
@shared_options
def command(old_after: str, as_json: bool, **flags: Any) -> None:
    """Check the database and the workers, and name the fixes. Exit with 1 if one is critical."""
    on, seconds = target(flags), parse_duration(old_after)
    with Reader(on.conninfo, on.schema, "dbqueue doctor") as db:
        findings = list(_examine(on, db, seconds))
    if as_json:
        show_json([{"check": check, **finding._asdict()} for check, finding in findings])
    else:
        rows: list[list[object]] = []
        for check, (level, text, fix) in findings:
            rows.append([colored(level), check, text])
            rows += [[None, None, f"Fix: {fix}"]] if fix else []
        show(table(["", "", "~"], rows))
    sys.exit(1 if any(finding.level == "critical" for _, finding in findings) else 0)


def _examine(on: Target, db: Reader, old_after: float) -> Iterator[tuple[str, Finding]]:
    """The other checks need the first two to pass."""
    name = "database"
    try:
        server = vitals.server(db)
        text = f"Postgres {server.version} ({redacted(on.conninfo)})"
        if server.is_read_only:
            yield name, Finding("critical", f"{text} is read-only.", "Connect to the primary.")
            return
        yield name, Finding("ok", f"{text} answers.")
        name = "schema"
        require_schema(db)
        yield name, Finding("ok", f"{on.schema!r} is at revision {current_revision(db)}.")
        patient = Patient(on, db, Status(db), old_after)
    except (psycopg.Error, SetupError) as error:
        yield name, _failure(error)
        return
    for check, all_is_well in CHECKS.items():
        try:
            findings = list(check(patient)) or [Finding("ok", all_is_well)]
        except psycopg.Error as error:
            findings = [_failure(error)]
        yield from ((check.__name__, finding) for finding in findings)


def _failure(error: Exception) -> Finding:
    """An explanation ends with its fix."""
    said = explain(error) or str(error)
    text, _, fix = said.rpartition(". ")
    return Finding("critical", f"{text}.", fix) if text else Finding("critical", said)
