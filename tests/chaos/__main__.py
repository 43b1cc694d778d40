import signal
import sys
import time

import click

from tests.chaos.run import run
from tests.faults.servers import PGBOUNCER, POSTGRES


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1, help="Fixes the order of the faults.")
@click.option("--jobs", default=1_000_000, help="Go on until this many are committed.")
@click.option("--faults", default=201, help="And until there have been this many faults.")
@click.option("--rate", default=2500, help="Jobs to enqueue each second.")
@click.option(
    "--ownership/--no-ownership",
    default=True,
    help="Without the ownership check in the scratch database, the suite must fail.",
)
def main(**options):
    """Run workers through kills, freezes, cut-offs, restarts and failovers, then check them."""
    if not (POSTGRES and PGBOUNCER):
        raise click.ClickException("Install the postgresql and pgbouncer packages first.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that everything is cleaned up
    began = time.monotonic()

    def say(text):
        click.echo(f"{time.monotonic() - began:6.1f} s  {text}", err=True)

    result = run(**options, say=say)
    click.echo(f"\nSeed {options['seed']}, {time.monotonic() - began:.0f} s")
    for name, count in {**result.figures, "faults": result.faults.total(), **result.faults}.items():
        click.echo(f"{count:>12,}  {name.replace('_', ' ')}")
    click.echo()
    for promise, count in result.violations.items():
        click.echo(f"{f'FAILED {count:,}x' if count else 'ok':>12}  {promise}")
    if result.kept:
        click.echo(f"\nThe workers' log is in {result.kept}")
    sys.exit(bool(result.broken))


main()
