"""`dbqueue migrate`."""

from typing import Any

import click

from dbqueue import migrate
from dbqueue.cli.options import shared_options, target
from dbqueue.store.version import REVISIONS
from dbqueue.urls import redacted


@click.command("migrate")
@click.option("--check", is_flag=True, help="Change nothing. Exit with 1 if a migration is due.")
@click.option("--sql", is_flag=True, help="Print the SQL, and do not connect.")
@shared_options
def command(check: bool, sql: bool, **flags: Any) -> None:
    """Create or upgrade dbqueue's tables. Safe to run on every deploy, and several at once."""
    if check and sql:
        raise click.UsageError("Pass --check or --sql, not both.")
    on = target(flags)
    if sql:
        click.echo(migrate.sql(on.schema), nl=False)
        return
    where = f"The schema {on.schema!r} ({redacted(on.conninfo)})"
    if check:
        migrate.check(on.conninfo, on.schema)
    elif migrate.apply(on.conninfo, on.schema):
        click.echo(f"{where} is now at revision {REVISIONS[-1]}.")
        return
    click.echo(f"{where} is up to date.")
