"""`dbqueue work`."""

import sys
from collections.abc import Callable
from typing import Any

import click

from dbqueue.cli.options import F, shared_options, target
from dbqueue.settings import Settings
from dbqueue.worker.supervisor import supervise


def setting(name: str, metavar: str, help: str) -> Callable[[F], F]:
    """An option that is None unless it is given. The settings check it and hold its default."""
    default = getattr(Settings(), name.replace("-", "_"))
    shown = "" if default is None else f"  [default: {default}]"
    return click.option(f"--{name}", metavar=metavar, help=help + shown)


def switch(name: str, help: str) -> Callable[[F], F]:
    return click.option(f"--{name}/--no-{name}", default=None, help=help)


@click.command("work")
@click.option(
    "--queues",
    "-q",
    metavar="LIST",
    multiple=True,
    help="In strict order (high,default), by weight (high:5,low) or by pattern (mail_*).  "
    "[default: *]",
)
@setting("threads", "N", "How many `def` jobs each process runs at once.")
@setting("async-slots", "N", "How many `async def` jobs each process runs at once.")
@setting("processes", "N", "How many processes run jobs.")
@switch("burst", "Exit once nothing that this worker could run is due.")
@setting("poll-interval", "SECONDS", "How often to look for jobs when nothing announces one.")
@setting("shutdown-timeout", "SECONDS", "How long running jobs get to finish after SIGTERM.")
@setting("max-jobs", "N", "Replace a process after this many jobs.")
@setting("max-memory", "SIZE", "Replace a process that has grown past this, like 512MB.")
@switch("reload", "Restart when the code changes. For development.")
@setting("health-port", "PORT", "Serve health checks and metrics on this port.")
@setting("health-host", "HOST", "The address for --health-port.")
@setting("log-level", "LEVEL", "debug, info, warning, error or critical.")
@setting("log-format", "FORMAT", "text or json.")
@switch("log-arguments", "Show each job's arguments in the log.")
@setting("direct-url", "URL", "A way to Postgres past the pooler, for instant wake-ups.")
@shared_options
def command(queues: tuple[str, ...], **flags: Any) -> None:
    """Run jobs until SIGTERM or Ctrl-C."""
    named = ",".join(queues) if queues else None
    sys.exit(supervise(target({**flags, "queues": named}).settings))
