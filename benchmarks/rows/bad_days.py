"""The drain under conditions that slow a simple queue down."""

from benchmarks.row import Figure, Row, at_least
from benchmarks.rows.basics import plain_drain
from benchmarks.trial import Trial
from benchmarks.trials import backdrops
from benchmarks.trials.drain import Drain, in_queues


def _holds_up(name: str, work: str, drain: Drain) -> Row:
    return Row(name, work, Figure(Trial(name, drain)), [plain_drain(name)], at_least(0.9))


ROWS = [
    Row(
        "snapshot",
        "Drain 400,000 while an old snapshot is held",
        Figure(Trial("snapshot", Drain(400_000, snapshot=True))),
        [Figure(Trial("snapshot: none", Drain(400_000)), label="no snapshot")],
        at_least(0.9),
    ),
    _holds_up(
        "future", "Drain behind 1,000,000 future jobs", Drain(backdrop=backdrops.future_jobs)
    ),
    _holds_up(
        "history", "Drain with 5,000,000 in history", Drain(backdrop=backdrops.finished_jobs)
    ),
    _holds_up("queues", "Drain over 200 queues", Drain(load=in_queues(200, "queue_"))),
    _holds_up(
        "statistics", "Drain on statistics from an empty table", Drain(empty_statistics=True)
    ),
    _holds_up(
        "parked",
        "Drain beside 500,000 jobs blocked on one key",
        Drain(app="limits", backdrop=backdrops.parked_jobs),
    ),
    Row(
        "distant",
        "Drain with a 2 ms round trip to the database",
        Figure(Trial("distant", Drain(round_trip=0.002))),
        [Figure(Trial("distant: no delay", Drain(round_trip=0)), label="the same link, no delay")],
        at_least(0.6),
    ),
]
