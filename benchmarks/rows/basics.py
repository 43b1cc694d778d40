"""Draining, enqueueing and waking, beside the best peer at each."""

from dataclasses import replace

from benchmarks import method
from benchmarks.apps.plain import async_nap, async_noop, nap, noop
from benchmarks.row import Figure, Ideal, Row, at_least, at_most
from benchmarks.trial import Trial
from benchmarks.trials import enqueue, orm
from benchmarks.trials.drain import Drain, each
from benchmarks.trials.enqueue import Crowd, Enqueue
from benchmarks.trials.peers import AWA, CHANCY, GRAPHILE, PGQUEUER, PGQUEUER_DEFAULTS, Peer

DRAIN = Trial("drain", Drain())
BULK = Trial("bulk", Enqueue(method.BULK_JOBS, each(noop.call)))
SINGLE = Trial("single", Enqueue(method.SINGLE_JOBS, enqueue.one_by_one))
PLAIN_ROWS = Trial("single: plain row", enqueue.plain_rows)
LATENCY = Trial("latency", enqueue.latency)

PGQUEUER_DRAIN = Figure(PGQUEUER.trial("drain"), label="PgQueuer tuned")


def plain_drain(beside: str) -> Figure:
    """Taken anew next to each row: a shared machine's speed drifts by more than their margins."""
    return Figure(Trial(f"{beside}: plain", Drain()), label="the plain drain")


def _latency_rows(*peers: Peer) -> list[Row]:
    return [
        Row(
            "latency",
            f"Enqueue to start on an idle worker, {p}",
            Figure(LATENCY, f"{p}_ms"),
            [Figure(peer.trial("latency"), f"{p}_ms", peer.name) for peer in peers],
            at_most(0.7),
            " ms",
        )
        for p in ("p50", "p99")
    ]


_drain = Row(
    "drain", "Drain no-op jobs, history kept", Figure(DRAIN), [PGQUEUER_DRAIN], at_least(3.5)
)
_async = Row(
    "async",
    "Drain no-op `async def` jobs",
    Figure(Trial("async", Drain(load=each(async_noop.call)))),
    [PGQUEUER_DRAIN],
    at_least(2.5),
)
_bulk = Row(
    "bulk",
    "`enqueue_all`, making the calls included",
    Figure(BULK),
    [Figure(AWA.trial("bulk"), label="Awa's COPY")],
    at_least(2),
)
_single = Row(
    "single",
    "One `enqueue` a commit, on a psycopg connection",
    Figure(SINGLE),
    [Figure(PGQUEUER.trial("single"), label="PgQueuer")],
    at_least(1.5),
)

QUICK = [
    _drain,
    _async,
    replace(_bulk, beside=[Figure(PGQUEUER.trial("bulk"), label="PgQueuer")], target=None),
    _single,
    *_latency_rows(PGQUEUER_DEFAULTS),
]

ROWS = [
    _drain,
    _async,
    Row(
        "no-history",
        "Drain with `keep_finished = 0`",
        Figure(Trial("no-history", Drain(history=False))),
        [Figure(GRAPHILE.trial("drain"), label="Graphile Worker tuned")],
        at_least(2),
    ),
    Row(
        "logged",
        "Drain with the default log line a job, to a file",
        Figure(Trial("logged", Drain(flags=["--log-level", "info"]))),
        [plain_drain("logged")],
        at_least(0.5),
    ),
    _bulk,
    _single,
    replace(_single, beside=[Figure(PLAIN_ROWS, label="inserting a plain row")], target=None),
    Row(
        "session",
        "One `enqueue` in a SQLAlchemy Session's transaction",
        Figure(Trial("session", orm.enqueue_in_a_session)),
        [Figure(Trial("session: ORM row", orm.flush_in_a_session), label="adding one ORM row")],
        at_least(1),
    ),
    *_latency_rows(PGQUEUER_DEFAULTS, CHANCY),  # the two that wake soonest
    Row(
        "crowd",
        "16 clients enqueue and commit, 2 ms a flush, a worker listening",
        Figure(Trial("crowd", Crowd(enqueue.write_job))),
        [
            Figure(
                Trial("crowd: plain row", Crowd(enqueue.write_row)), label="inserting a plain row"
            )
        ],
        at_least(0.7),
    ),
    Row(
        "threads",
        "10 ms jobs on 50 threads",
        Figure(
            Trial(
                "threads", Drain(15_000, each(lambda _: nap.call(0.01)), flags=["--threads", "50"])
            )
        ),
        [Ideal(50 / 0.01, "slots / 10 ms")],
        at_least(0.9),
    ),
    Row(
        "slots",
        "10 ms jobs on 100 async slots",
        Figure(Trial("slots", Drain(30_000, each(lambda _: async_nap.call(0.01))))),
        [Ideal(100 / 0.01, "slots / 10 ms")],
        at_least(0.9),
    ),
    Row(
        "orm",
        "A job that loads a model and updates it",
        Figure(Trial("orm", orm.update_in_jobs)),
        [Figure(Trial("orm: loop", orm.update_in_a_loop), label="a loop with no queue")],
        at_least(0.6),
    ),
]
