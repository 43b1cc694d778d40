"""Flow control, many-part work, and what dbqueue costs its host and its database."""

from benchmarks.apps.limits import keyed
from benchmarks.row import Figure, Row, at_least, under
from benchmarks.rows.basics import BULK, DRAIN, PGQUEUER_DRAIN, SINGLE, plain_drain
from benchmarks.trial import Trial
from benchmarks.trials import features, footprint
from benchmarks.trials.drain import Drain, each, in_a_batch, in_a_chain

SELECTIONS = Trial("selections", features.selections)
IDLE = Trial("idle", footprint.idle)
IMPORT = Trial("import-time", footprint.import_time)


def _bounded(trial: Trial, key: str, work: str, bound: float, unit: str) -> Row:
    return Row(trial.name, work, Figure(trial, key), (), under(bound), unit)


ROWS = [
    Row(
        "keys",
        "Drain 20,000 jobs over 1,000 keys at limit 1",
        Figure(Trial("keys", Drain(20_000, each(lambda i: keyed.call(i % 1000)), app="limits"))),
        [PGQUEUER_DRAIN],
        at_least(0.25),
    ),
    Row(
        "batch",
        "Drain a batch of 200,000",
        Figure(Trial("batch", Drain(load=in_a_batch))),
        [plain_drain("batch")],
        at_least(0.7),
    ),
    _bounded(
        Trial("chain", Drain(1000, in_a_chain)), "ms_each", "A link in a chain of 1,000", 10, " ms"
    ),
    _bounded(Trial("progress", features.progress), "us", "One `progress` call", 2, " µs"),
    _bounded(
        Trial("schedules", features.schedules),
        "p99_ms",
        "Lateness of 10,000 schedules, p99",
        1000,
        " ms",
    ),
    _bounded(SELECTIONS, "cancel_ms", "Cancel a user's jobs among 1,000,000", 10, " ms"),
    _bounded(SELECTIONS, "move_ms", "Reschedule a user's jobs among 1,000,000", 10, " ms"),
    _bounded(IDLE, "pss_mb", "An idle worker with its supervisor, PSS", 120, " MB"),
    _bounded(IDLE, "rss_mb", "An idle worker with its supervisor, summed RSS", 120, " MB"),
    _bounded(IDLE, "cpu_percent", "An idle worker with its supervisor, CPU", 1, "%"),
    _bounded(IMPORT, "import_ms", "`import dbqueue`, beyond SQLAlchemy", 150, " ms"),
    _bounded(IMPORT, "app_ms", "`import dbqueue` and `App()`, beyond SQLAlchemy", 150, " ms"),
    *(
        Row("cost", f"{what} for each job {how}", Figure(trial, key), unit=unit)
        for key, what, unit in (("database_us", "Database CPU", " µs"), ("wal_bytes", "WAL", " B"))
        for trial, how in (
            (BULK, "enqueued in bulk"),
            (SINGLE, "enqueued alone"),
            (DRAIN, "drained"),
        )
    ),
]
