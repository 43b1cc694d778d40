"""Rows outside the default run: every peer, for the chart, and the long steady run."""

from benchmarks.row import Figure, Row, at_least, at_most
from benchmarks.rows.basics import BULK, DRAIN
from benchmarks.trial import Trial
from benchmarks.trials import peers
from benchmarks.trials.soak import soak

PEERS = [
    Row(f"peers-{ours.name}", work, Figure(ours), [Figure(peer.trial(ours.name), label=peer.name)])
    for ours, work in ((DRAIN, "Drain no-op jobs"), (BULK, "Enqueue in bulk"))
    for peer in peers.ALL
]

_soak = Trial("soak", soak, once=True)

SOAK = [
    Row("soak", "Jobs in the steady run", Figure(_soak, "jobs"), (), at_least(5_000_000), ""),
    *(
        Row(
            "soak",
            f"{what}, highest {phase} the snapshot",
            Figure(_soak, f"{key}_{phase}"),
            [Figure(_soak, f"{key}_before", "before it")],
            target,
            unit,
        )
        for key, what, target, unit in (
            ("p99_ms", "Enqueue to start, p99", None, " ms"),
            ("rss_mb", "Worker RSS", at_most(1.1), " MB"),
            ("table_mb", "`jobs` with its indexes", None, " MB"),
        )
        for phase in ("during", "after")
    ),
]
