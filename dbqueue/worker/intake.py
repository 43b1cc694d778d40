"""From claimed rows to runs in the right pool, under their limits."""

import sys
from collections import defaultdict
from functools import lru_cache

import orjson

from dbqueue.declaration import Declaration
from dbqueue.running.run import Claim, Run
from dbqueue.running.verdicts import examine, needs_isolation
from dbqueue.store.claims import ONLY_A_BATCH, ClaimedRow
from dbqueue.store.connection import Connection
from dbqueue.worker.admission import admit, is_limited
from dbqueue.worker.completer import Completer
from dbqueue.worker.lines import Lines
from dbqueue.worker.pools import AsyncPool, Pool, ThreadPool
from dbqueue.worker.sessions import WorkerHost

_shared_extras = lru_cache(maxsize=256)(orjson.loads)


class Intake:
    def __init__(
        self,
        host: WorkerHost,
        threads: ThreadPool,
        tasks: AsyncPool,
        completer: Completer,
        lines: Lines,
        max_jobs: int | None,
    ) -> None:
        self.taken = 0
        self._max_jobs = max_jobs or sys.maxsize
        self._declarations = host.app.declarations
        self._threads = threads
        self._tasks = tasks
        self._completer = completer
        self._lines = lines
        # By pool and name: the declarations whose jobs need no second look.
        self._simple: dict[Pool, dict[str, Declaration]] = {
            pool: {
                name: declaration
                for name, declaration in self._declarations.items()
                if declaration.is_async == pool.is_async and not declaration.limit_keys
            }
            for pool in (threads, tasks)
        }

    @property
    def allowance(self) -> int:
        """How many more jobs this process may take."""
        return self._max_jobs - self.taken

    def pool_of(self, run: Run) -> Pool:
        """A plain INSERT does not say which kind of slot it needs, so the other may claim it."""
        return self._tasks if run.is_async and not run.isolated else self._threads

    def sort(
        self, db: Connection, pool: Pool, rows: list[ClaimedRow], claim: Claim, seats: int
    ) -> tuple[dict[Pool, list[Run]], int]:
        """The runs to start, by pool, and how many others were parked."""
        simple = self._simple[pool]
        runs = []
        all_simple = True
        for row in rows:
            if row[7] is None and (declaration := simple.get(row[3])):
                runs.append(Run(row, claim, declaration))
            elif row[7] and row[7].startswith(ONLY_A_BATCH) and (member := simple.get(row[3])):
                runs.append(run := Run(row, claim, member))
                run.extras = _shared_extras(row[7])
            else:
                runs.append(examine(row, claim, self._declarations))
                all_simple = False
        if all_simple:
            self.taken += len(runs)
            return {pool: runs} if runs else {}, 0

        for run in runs:
            run.isolated = self._threads.isolate is not None and needs_isolation(run)
        # An isolated job is admitted by its own process, just before it starts there.
        limited = [run for run in runs if is_limited(run) and not run.isolated]
        verdicts = admit(db, limited, seats, self._lines)
        pools: defaultdict[Pool, list[Run]] = defaultdict(list)
        for run in runs:
            if verdicts.get(run, "admitted") == "admitted":
                pools[self.pool_of(run)].append(run)
                self.taken += 1
        self._completer.hand_back([run for run, said in verdicts.items() if said == "unseated"])
        return pools, sum(said == "parked" for said in verdicts.values())
