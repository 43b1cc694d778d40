"""The dashboard over 5,000,000 jobs: each page's time, and what an open one costs a worker.

Alone, `python -m benchmarks.dashboard` prints the time of every page.
"""

import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import click
import httpx

from benchmarks.lab import Lab
from benchmarks.row import Figure, Row, at_least, under
from benchmarks.server import connect, open_server
from benchmarks.trial import Failed, Figures, Trial, say
from benchmarks.trials.drain import Drain
from dbqueue import App
from dbqueue.store.selections import FINISHED_STATES, LIVE_STATES
from dbqueue.web.server import serving

JOBS = 5_000_000
TABS = 5
RUNS = 3

_ALL = ["cancelled", "discarded", "succeeded", "failed", "blocked", "scheduled", "ready"]
# The states that share the jobs, the oldest first. "mixed" takes every count to its cap. So does
# "shuffled", where they alternate and nothing is vacuumed, so that no index can answer alone.
SPREADS = {
    "mixed": _ALL,
    "shuffled": _ALL,
    "history": ["succeeded"],
    "scheduled": ["scheduled"],
    "ready": ["ready"],
    "failed": ["failed"],
    "batch": ["succeeded", "ready"],
}
FILTERS = ["", "name=none", "queue=q3", "queue=none", "error=None", "tag=common", "tag=none"]
FILTERS += ["batch=1", "batch=1&name=none", "tag=common&name=none"]
PAGES = ["", "?span=24h", "failures", "workers", "schedules", "batches", "jobs/1"]
PAGES += [f"jobs?state={s}&{f}" for s in ("", *LIVE_STATES, *FINISHED_STATES) for f in FILTERS]

_JOBS = """
    INSERT INTO dbqueue.{table} (
        id, state, name, queue, args, priority, attempts, run_at, enqueued_at, tags, batch_id,
        errors, {columns})
    SELECT id, state, 'shop.job_' || id %% 40, 'q' || id %% 8, json_build_object('n', id),
           id %% 3, 1,
           now() + id * interval '1 ms' + CASE state WHEN 'scheduled' THEN 1 ELSE -1 END * day,
           now(), CASE WHEN id %% 10 = 0 THEN '{{common}}'::text[] END,
           CASE WHEN id %% %(batched)s = 0 THEN 1 END,
           CASE WHEN state IN ('failed', 'discarded') THEN jsonb_build_array(jsonb_build_object(
               'type', 'Error' || id %% 7, 'message', 'it broke', 'at', now())) END, {values}
    FROM generate_series(1, %(jobs)s::bigint) AS id, make_interval(days => 1) AS day,
         LATERAL (SELECT (%(states)s::text[])[1 + id / %(run)s %% %(kinds)s]) AS chosen (state)
    WHERE state = ANY (%(held)s)
"""
_FINISHED = _JOBS.format(table="finished_jobs", columns="finished_at", values="now()")
_LIVE = _JOBS.format(
    table="jobs",
    columns="notify, error_type, failed_at",
    values="""false, CASE state WHEN 'failed' THEN 'Error' || id %% 7 END,
              CASE state WHEN 'failed' THEN now() END""",
)
_THROUGHPUT = """
    INSERT INTO dbqueue.throughput
    SELECT date_trunc('minute', now()) - ago * interval '1 minute', 'q' || queue, 100, 99, 1, 5
    FROM generate_series(1, 2880) AS ago, generate_series(0, 7) AS queue
"""


def fill(url: str, spread: str, jobs: int) -> None:
    states, batched = SPREADS[spread], 1 if spread == "batch" else 20
    shuffled = spread == "shuffled"
    values = {"jobs": jobs, "states": states, "kinds": len(states), "batched": batched}
    values["run"] = 1 if shuffled else jobs // len(states) + 1
    with connect(url) as db:
        for table in ("jobs", "finished_jobs"):
            db.execute(f"ALTER TABLE dbqueue.{table} SET (autovacuum_enabled = off)")
        db.execute(_LIVE, values | {"held": list(LIVE_STATES)})
        db.execute(_FINISHED, values | {"held": list(FINISHED_STATES)})
        db.execute("INSERT INTO dbqueue.batches (total) VALUES (%s)", [jobs // batched])
        db.execute(_THROUGHPUT)
        db.execute("ANALYZE" if shuffled else "VACUUM ANALYZE")


@contextmanager
def visitor(url: str) -> Iterator[httpx.Client]:
    """Logged in to a dashboard that has just started: no connection is open, nothing cached."""
    with serving(App(url), port=0) as link:
        base, _, token = link.partition("login#")
        with httpx.Client(base_url=base, headers={"origin": base[:-1]}, trust_env=False) as client:
            client.post("login", data={"secret": token})
            yield client


def milliseconds(client: httpx.Client, page: str) -> float:
    began = time.perf_counter()
    if (status := client.get(page).status_code) != 200:
        raise Failed(f"/{page} answered {status}")
    return (time.perf_counter() - began) * 1000


def time_pages(lab: Lab, spread: str) -> Figures:
    """The median of RUNS visits to each page, each with the dashboard's cache emptied."""
    with lab.database() as url:
        say(f"filling a database with {lab.size(JOBS):,} jobs ({spread})")
        fill(url, spread, lab.size(JOBS))
        with visitor(url) as client:

            def uncached(page: str) -> float:
                client.post("change/queue", data={"verb": "resume", "queue": "none"})  # empties it
                return milliseconds(client, page)

            return {page: statistics.median(uncached(page) for _ in range(RUNS)) for page in PAGES}


@dataclass(frozen=True)
class SlowestPage:
    spread: str

    def __call__(self, lab: Lab) -> Figures:
        times = time_pages(lab, self.spread).values()
        return {"max_ms": max(times), "p50_ms": statistics.median(times)}


def watched_drain(lab: Lab) -> Figures:
    """A drain while TABS pages each update twice a second, four times as often as a browser's."""
    pages = ["", "jobs", "jobs?state=ready", "workers", "failures"]
    done = threading.Event()
    with lab.database() as url, visitor(url) as client, ThreadPoolExecutor(TABS) as tabs:

        def watch(page: str) -> None:
            while not done.wait(0.5):
                milliseconds(client, page)

        watching = tabs.map(watch, pages)
        try:
            figures = Drain().at(lab, url)
        finally:
            done.set()
        list(watching)  # raises what a tab met
    return figures


ROWS = [
    *(
        Row(
            f"web-{spread}",
            f"The dashboard's slowest page, uncached, 5,000,000 jobs ({spread})",
            Figure(Trial(f"web-{spread}", SlowestPage(spread), once=True), "max_ms"),
            target=under(200),
            unit=" ms",
        )
        for spread in SPREADS
    ),
    Row(
        "watched",
        f"Drain with {TABS} dashboard pages open",
        Figure(Trial("watched", watched_drain)),
        [Figure(Trial("watched: plain", Drain()), label="the plain drain")],
        at_least(0.9),
    ),
]


@click.command()
@click.option("--spread", "spreads", type=click.Choice(list(SPREADS)), multiple=True)
@click.option("--scale", type=click.FloatRange(min=0, min_open=True), default=1.0)
def main(spreads: Sequence[str], scale: float) -> None:
    """Time every page over each spread of jobs, then a drain with and without a dashboard."""
    with ExitStack() as cleanup:
        lab = Lab(cleanup.enter_context(open_server(None)), cleanup, scale, minutes=0)
        for spread in spreads or SPREADS:
            for page, took in sorted(time_pages(lab, spread).items(), key=lambda each: -each[1]):
                click.echo(f"{spread:10}{took:7.1f} ms  /{page}")
        for _ in range(RUNS):
            alone, watched = Drain()(lab)["rate"], watched_drain(lab)["rate"]
            click.echo(f"drain: {alone:,.0f} jobs/s alone, {watched:,.0f} with a dashboard")


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.dashboard")
