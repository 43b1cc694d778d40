"""The benchmark's command line."""

import json
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from difflib import get_close_matches
from pathlib import Path
from typing import IO

import click
import psycopg

from benchmarks import report
from benchmarks.lab import Lab
from benchmarks.results import Results
from benchmarks.row import Row
from benchmarks.rows import GROUPS
from benchmarks.rows.basics import QUICK
from benchmarks.server import open_server
from dbqueue.errors import SetupError

POSITIVE = click.FloatRange(min=0, min_open=True)


@click.command()
@click.option(
    "--quick", is_flag=True, help="Five kinds of work beside PgQueuer: once, at half size."
)
@click.option("--only", metavar="NAME,...", help="These rows or groups. See --list.")
@click.option(
    "--runs", type=click.IntRange(min=1), help="Rounds to take the median of. [default: 3]"
)
@click.option("--list", "listing", is_flag=True, help="Show the rows and groups, and stop.")
@click.option(
    "--json", "json_file", type=click.File("w", lazy=True), help="Also save every figure here."
)
@click.option("--no-peers", is_flag=True, help="Skip the other queues.")
@click.option("--scale", type=POSITIVE, help="Multiply every number of jobs by this.")
@click.option("--minutes", type=POSITIVE, default=20, show_default=True, help="The soak's length.")
@click.option(
    "--postgres-bin",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder with the `initdb` and `postgres` to use.",
)
def main(
    quick: bool,
    only: str | None,
    runs: int | None,
    listing: bool,
    json_file: IO[str] | None,
    no_peers: bool,
    scale: float | None,
    minutes: float,
    postgres_bin: Path | None,
) -> None:
    """Measure dbqueue beside its peers, on Linux.

    It starts a Postgres of its own, unless DBQUEUE_BENCH_DATABASE_URL names a server where it
    is a superuser. The exit status is 1 if a trial failed; a missed target is only shown.
    """
    groups = {"main": QUICK} if quick else GROUPS
    if listing:
        for group, members in groups.items():
            click.echo("\n".join([group, *(f"  {row.name:15}{row.work}" for row in members)]))
        return
    rows = _chosen(groups, only or "main")
    trials = dict.fromkeys(trial for row in rows for trial in row.trials)
    rounds = 1 if all(trial.once for trial in trials) else runs or (1 if quick else 3)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up, as on Ctrl-C
    with ExitStack() as cleanup:
        try:
            server = cleanup.enter_context(open_server(postgres_bin))
        except (SetupError, psycopg.OperationalError) as error:
            raise click.ClickException(str(error)) from error
        lab = Lab(server, cleanup, scale or (0.5 if quick else 1), minutes)
        results = Results()
        results.measure(lab, [each for each in trials if not (no_peers and each.peer)], rounds)
        verdicts = [results.judge(row) for row in rows]
        click.echo(f"\n{report.table(verdicts)}\n\n{report.conditions(lab, rounds)}")
        for name, reason in results.not_run.items():
            click.echo(f"Not run, {name}: {reason}")
        if json_file:
            json.dump(report.as_json(lab, rounds, results, verdicts), json_file, indent=1)
    sys.exit(1 if results.failed else 0)


def _chosen(groups: Mapping[str, Sequence[Row]], only: str) -> list[Row]:
    names = only.lower().replace("_", "-").replace(",", " ").split()
    everything = [(group, row) for group, rows in groups.items() for row in rows]
    known = {*groups, *(row.name for _, row in everything)}
    for name in names or [only]:
        if name not in known:
            hint = "".join(f"Did you mean {near}? " for near in get_close_matches(name, known, 1))
            raise click.UsageError(f"No row or group is named {name!r}. {hint}See --list.")
    return [row for group, row in everything if group in names or row.name in names]


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
