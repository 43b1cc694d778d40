"""`dbqueue web`."""

import signal
from contextlib import suppress
from typing import Any

import click

from dbqueue.app import App
from dbqueue.cli.options import shared_options, target
from dbqueue.store.connection import Connection
from dbqueue.store.version import require_schema


@click.command("web")
@click.option("--host", metavar="HOST", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", metavar="PORT", help="[default: 8765]")
@click.option("--read-only/--no-read-only", default=None, help="Show all, and change nothing.")
@shared_options
def command(**flags: Any) -> None:
    """Serve the dashboard until SIGTERM or Ctrl-C.

    It prints a link that logs you in. To use a password instead, set DBQUEUE_PASSWORD.
    """
    from dbqueue.web.server import serving  # after --help, which needs no extra

    on = target(flags)
    with Connection(on.conninfo, on.schema) as db:
        require_schema(db)
    app, settings = App(on.conninfo, schema=on.schema), on.settings
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        serving(app, settings.host, settings.port, settings.password, settings.read_only) as link,
    ):
        click.echo(f"The dashboard is at {link}")
        while True:
            signal.pause()
