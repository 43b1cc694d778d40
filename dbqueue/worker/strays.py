"""Jobs that the database takes for running here, while this process is done with them.

A failover to a replica that lags, or a crash under `synchronous_commit = off`, can undo an outcome
that was saved. No rescue would ever come, since the job's worker is alive.
"""

import logging
from collections.abc import Sequence
from time import monotonic

from dbqueue.store import outcomes, workers
from dbqueue.store.connection import Connection
from dbqueue.worker.completer import Completer
from dbqueue.worker.loop import Chore
from dbqueue.worker.pools import Pool

log = logging.getLogger("dbqueue.worker")

INTERVAL = 10.0


class Strays(Chore):
    """Runs in the claiming loop, so no job is between its claim and its pool meanwhile."""

    def __init__(self, worker: int, pools: Sequence[Pool], completer: Completer) -> None:
        self.due = monotonic() + INTERVAL
        self._worker = worker
        self._pools = pools
        self._completer = completer
        self._missing: set[tuple[int, int]] = set()

    def step(self, db: Connection) -> float:
        began = monotonic()
        known = self._known()
        missing = workers.claims_of(db, self._worker) - known
        # Missed twice, because a run is briefly in neither place as it passes between two lists.
        if strays := sorted(missing & self._missing):
            returns = [{"id": id, "claim": claim, "kind": "returned"} for id, claim in strays]
            outcomes.save_if_owned(db, returns)
            log.warning(
                "The database has lost the outcomes of %d jobs. They run again.", len(strays)
            )
        self._missing = missing.difference(strays)
        # Under an old snapshot the look passes many dead rows, and claims wait for it.
        return 1 if self._missing else max(INTERVAL, 100 * min(monotonic() - began, 0.5))

    def _known(self) -> set[tuple[int, int]]:
        # In the order in which a run passes through them.
        runs = [run for pool in self._pools for run in list(pool.held)] + self._completer.unsaved()
        return {(run.id, run.claim.token) for run in runs}
