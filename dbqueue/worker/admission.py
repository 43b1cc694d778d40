"""Holding claimed jobs against their concurrency and rate limits."""

from contextlib import nullcontext
from contextvars import copy_context

from dbqueue.arguments import Unloaded
from dbqueue.declaration import Declaration
from dbqueue.running.perform import restore_context
from dbqueue.running.run import Run
from dbqueue.store import claims
from dbqueue.store.connection import Connection

_COLUMNS = ("concurrency_key", "rate_key")


def is_limited(run: Run) -> bool:
    if run.declaration is None or run.verdict is not None:
        return False
    return bool(run.declaration.limit_keys or _stored_keys(run))


def admit(db: Connection, runs: list[Run], seats: int) -> dict[Run, str]:
    """For runs of one claim: admitted, parked, or unseated (to be handed back)."""
    token = runs[0].claim.token
    missing = {run: keys for run in runs if (keys := _missing_keys(run)) is not None}
    if missing:
        keyed = claims.set_keys_if_owned(db, token, {r.id: keys for r, keys in missing.items()})
        for run, keys in missing.items():
            if run.id in keyed:
                run.extras = {**run.extras, **dict.fromkeys(_COLUMNS), **keys}

    runs = [run for run in runs if run.verdict is None]
    limits: dict[str, dict[str, float]] = {}
    ids = []
    for run in runs:
        declaration = run.declaration
        assert declaration is not None
        keys = _stored_keys(run)
        if keys.keys() != declaration.limit_keys.keys():
            continue  # its row was locked
        ids.append(run.id)
        if rule := declaration.concurrency:
            limits[keys["concurrency_key"]] = {"capacity": rule.limit}
        if rate := declaration.rate:
            limits[keys["rate_key"]] = {"capacity": rate.limit, "per": rate.window}
    rules = [{"key": key, **terms} for key, terms in limits.items()]
    verdicts = claims.admit_if_owned(db, token, ids, rules, seats)
    return {run: verdicts.get(run.id, "unseated") for run in runs}


def _stored_keys(run: Run) -> dict[str, str]:
    return {column: key for column in _COLUMNS if (key := run.extras.get(column))}


def _missing_keys(run: Run) -> dict[str, str] | None:
    """The keys of a job that a plain INSERT, or a release with other limits, has enqueued."""
    declaration = run.declaration
    assert declaration is not None
    if _stored_keys(run).keys() == declaration.limit_keys.keys():
        return None
    try:
        return copy_context().run(_compute_keys, run, declaration)
    except Exception as error:
        run.verdict = error
        return None


def _compute_keys(run: Run, declaration: Declaration) -> dict[str, str]:
    restore_context(run)
    values = declaration.codec.unpack(run.row[4])
    with run.claim.host.session() if type(values) is Unloaded else nullcontext() as session:
        if isinstance(values, Unloaded) and session is not None:
            values = values.load(session)
        return {column: key(values) for column, key in declaration.limit_keys.items()}
