"""Holding claimed jobs against their concurrency and rate limits."""

from contextlib import nullcontext
from contextvars import copy_context
from time import monotonic

from dbqueue.arguments import Unloaded
from dbqueue.declaration import Declaration
from dbqueue.flow import Concurrency, Rate
from dbqueue.running.perform import restore_context
from dbqueue.running.run import Run
from dbqueue.store import limits
from dbqueue.store.connection import Connection
from dbqueue.worker.lines import Lines

_COLUMNS = ("concurrency_key", "rate_key")


def is_limited(run: Run) -> bool:
    if run.declaration is None or run.verdict is not None:
        return False
    return bool(run.declaration.limit_keys or _stored_keys(run))


def admit(db: Connection, runs: list[Run], seats: int, lines: Lines) -> dict[Run, str]:
    """For runs of one claim: admitted, parked, or unseated (to be handed back)."""
    _store_missing_keys(db, runs)
    verdicts = {run: "unseated" for run in runs if run.verdict is None}
    keyed = {run: run.declaration for run in verdicts if run.declaration and _has_its_keys(run)}
    if not keyed:
        return verdicts

    slack = lines.slack
    sent = monotonic()
    ids = [run.id for run in keyed]
    answer = limits.admit_if_owned(db, runs[0].claim.token, ids, _terms(keyed, slack), seats)
    counted = sent + answer.seconds  # the database's window began no earlier than this
    for run, declaration in keyed.items():
        verdict = answer.by_id.get(run.id, "unseated")
        verdicts[run] = "parked" if verdict in ("concurrency", "rate") else verdict
        if (rate := declaration.rate) is None:
            continue
        lines.expect(min(rate.window + slack, 1))
        if verdict == "admitted":
            run.start_by = counted + 0.7 * rate.leeway + slack  # the rest is to load arguments
            lines.slack = 0.9 * slack
        elif concurrency := declaration.concurrency:
            # Parked by one limit, it leaves the other's line to jobs that may be free to start.
            if verdict == "rate" and _divides(rate, concurrency):
                lines.vacate(run.extras["concurrency_key"])
            elif verdict == "concurrency" and _divides(concurrency, rate):
                lines.vacate(run.extras["rate_key"])
    return verdicts


def _terms(runs: dict[Run, Declaration], slack: float) -> list[dict[str, object]]:
    terms: dict[str, dict[str, float]] = {}
    for run, declaration in runs.items():
        if rule := declaration.concurrency:
            terms[run.extras["concurrency_key"]] = {"capacity": rule.limit}
        if rate := declaration.rate:
            terms[run.extras["rate_key"]] = {"capacity": rate.limit, "per": rate.window + slack}
    return [{"key": key, **own} for key, own in terms.items()]


def _divides(rule: Concurrency | Rate, other: Concurrency | Rate) -> bool:
    """Whether jobs that share a key of `other` may have different keys of `rule`.

    If not, hurrying that line would only move all its jobs over to the line of `rule`.
    """
    return rule.key not in (None, other.key) or other.group not in (None, rule.group)


def _stored_keys(run: Run) -> dict[str, str]:
    return {column: key for column in _COLUMNS if (key := run.extras.get(column))}


def _has_its_keys(run: Run) -> bool:
    assert run.declaration is not None
    return _stored_keys(run).keys() == run.declaration.limit_keys.keys()


def _store_missing_keys(db: Connection, runs: list[Run]) -> None:
    """For jobs that a plain INSERT, or a release with other limits, has enqueued."""
    missing: dict[int, dict[str, str]] = {}
    for run in runs:
        if run.declaration and not _has_its_keys(run):
            try:
                missing[run.id] = copy_context().run(_compute_keys, run, run.declaration)
            except Exception as error:
                run.verdict = error
    stored = limits.set_keys_if_owned(db, runs[0].claim.token, missing) if missing else ()
    for run in runs:
        if run.id in stored:
            run.extras = {**run.extras, **dict.fromkeys(_COLUMNS), **missing[run.id]}


def _compute_keys(run: Run, declaration: Declaration) -> dict[str, str]:
    restore_context(run)
    values = declaration.codec.unpack(run.row[4])
    with run.claim.host.session() if type(values) is Unloaded else nullcontext() as session:
        if isinstance(values, Unloaded) and session is not None:
            values = values.load(session)
        return {column: key(values) for column, key in declaration.limit_keys.items()}
