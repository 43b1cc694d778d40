"""What a claimed row says about its run before any of the job's code is called."""

from collections.abc import Mapping

import orjson

from dbqueue.declaration import Declaration
from dbqueue.durations import describe
from dbqueue.errors import Crashed, Timeout, UnknownJob, suggestion
from dbqueue.running.run import Claim, Run
from dbqueue.store.claims import ClaimedRow

# When a process dies nobody knows which of its jobs is to blame. Each is a suspect, and one that
# was there again runs in a process of its own.
DEATHS_BEFORE_ISOLATION = 2  # release_jobs has it too
MOST_DEATHS = 5


def examine(row: ClaimedRow, claim: Claim, declarations: Mapping[str, Declaration]) -> Run:
    run = Run(row, claim, declarations.get(row[3]))
    if row[7] is not None:
        run.extras = orjson.loads(row[7])
    if run.declaration is None:
        hint = "" if run.extras.get("unknown_for") else suggestion(run.name, declarations)
        run.verdict = UnknownJob(f"This worker has no job named {run.name!r}.{hint}")
    elif is_poison(run):
        run.verdict = Crashed(f"The process that ran it died {run.extras['deaths']} times.")
    elif run.extras.get("timed_out"):
        limit = describe(run.declaration.timeout)
        run.verdict = Timeout(f"It ran for longer than {limit}, and its process was replaced.")
    return run


def is_poison(run: Run) -> bool:
    return bool(run.extras.get("deaths", 0) >= MOST_DEATHS)


def needs_isolation(run: Run) -> bool:
    """Also where only its hooks are left to run: they may be what kills."""
    return bool(run.extras.get("deaths", 0) >= DEATHS_BEFORE_ISOLATION)
