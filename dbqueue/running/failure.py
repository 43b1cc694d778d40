"""What becomes of an attempt that raised."""

import asyncio
import inspect
import logging
import re
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sqlalchemy.exc import DBAPIError, OperationalError

from dbqueue.arguments import Unloaded
from dbqueue.durations import DAY, MINUTE, describe, seconds
from dbqueue.errors import (
    Discard,
    Error,
    Interrupted,
    NotOwned,
    RowGone,
    Snooze,
    Timeout,
    UnknownJob,
    WrongValue,
)
from dbqueue.retry import Retry, rule_for
from dbqueue.running.current import job_of
from dbqueue.running.run import RETURNED, Outcome, Run, Stop
from dbqueue.running.verdicts import MOST_DEATHS, is_poison
from dbqueue.running.workspace import Workspace
from dbqueue.text import message_of, printable, storable

log = logging.getLogger("dbqueue.jobs")

_HOOKS = {
    "retried": ("on_error",),
    "failed": ("on_error", "on_failed"),
    "discarded": ("on_discard",),
}


async def conclude(run: Run, error: BaseException) -> None:
    """Roll back, decide on the outcome, and tell the hooks."""
    if run.state is not None:
        log.error("Job %d had committed when a hook or a listener raised.", run.id, exc_info=error)
        return
    run.result = None
    await _roll_back(run)
    if run.workspace is not None:
        if _is_read_only(error):
            await run.io(run.workspace.drop_idle_connections)
        if run.workspace.refused:
            error = await run.io(_explain_refusal, run, run.workspace, error)
    try:
        error = _as_it_counts(run, _unwrapped(error))
        run.outcome = _decide(run, error)
    except BaseException as fault:  # an exception's own attributes may raise
        error = fault
        run.outcome = _decide(run, error)
    if run.outcome.kind in ("retried", "failed") or run.outcome.error:
        run.claim.host.failed(error)
    if run.stop is not Stop.TAKEN and run.extras.get("deaths", 0) <= MOST_DEATHS + 1:
        await _tell_hooks(run, error, _HOOKS.get(run.outcome.kind, ()))


async def call_hook(run: Run, hook: Callable[..., Any], *more: object) -> None:
    answer = await run.io(hook, job_of(run), *more)
    if inspect.iscoroutine(answer):
        await answer if run.is_async else asyncio.run(answer)


class NotFound(NotOwned):
    """It counts as an error. The outcome is void if the job has really been taken away."""


def _explain_refusal(run: Run, workspace: Workspace, error: BaseException) -> BaseException:
    """A job that is refused while it is still ours would come straight back, for ever."""
    try:
        cancelling = workspace.is_cancelling()
    except Exception:  # it is returned, and its next run will tell
        return error
    if cancelling:
        return error
    reason: Error
    if cancelling is None:
        reason = NotFound(
            f"The job's session does not find job {run.id}. Is it bound to another database "
            "than the worker?"
        )
    else:
        run.stop = None
        reason = WrongValue(
            f"Job {run.id} cancelled or deleted itself in its session, which refuses its commit. "
            "Leave it out of the selection, as with state=['scheduled', 'ready', 'blocked']."
        )
    reason.__cause__ = error
    return reason


def _is_read_only(error: BaseException) -> bool:
    original = error.orig if isinstance(error, DBAPIError) else None
    return "25006" in (getattr(original, "sqlstate", None), getattr(original, "pgcode", None))


def _unwrapped(error: BaseException) -> BaseException:
    """What the job meant, where Python has put another exception around it."""
    if type(error) is RuntimeError and error.args == ("coroutine raised StopIteration",):
        return error if error.__cause__ is None else error.__cause__
    if isinstance(error, BaseExceptionGroup):  # from a TaskGroup
        _, real_errors = error.split((Snooze, Discard, Interrupted))
        if real_errors is None:
            return _unwrapped(error.exceptions[0])
    return error


def _as_it_counts(run: Run, error: BaseException) -> BaseException:
    if run.stop is Stop.TIMEOUT and run.declaration and not isinstance(error, Snooze | Discard):
        timeout = Timeout(f"It ran for longer than {describe(run.declaration.timeout)}.")
        timeout.__cause__ = error
        return timeout
    if isinstance(error, Snooze):
        try:
            seconds(error.wait, "Snooze's wait")
        except Error as mistake:
            return mistake.with_traceback(error.__traceback__)
    return error


def _decide(run: Run, error: BaseException) -> Outcome:
    if (run.stop is Stop.TAKEN and type(error) is not NotFound) or _is_interruption(run, error):
        return RETURNED
    if isinstance(error, Snooze):
        return Outcome("snoozed", seconds(error.wait, "Snooze's wait"))
    if run.values is None and _is_outage(run, error):  # none of the job's code has run
        reason = printable(message_of(error).partition("\n")[0])
        log.warning("Job %d waits for its session's database: %s", run.id, reason)
        return Outcome("snoozed", 1.0)
    entry = _describe(run, error)
    declaration = run.declaration
    if declaration is None or (run.values is None and isinstance(error, UnknownJob)):
        return _put_back_unknown(run, entry)
    if isinstance(error, (Discard, RowGone, *declaration.discard_on)):
        return Outcome("discarded", error=entry)
    rule = rule_for(error, declaration.retry)
    if run.attempt >= rule.attempts or is_poison(run):
        return Outcome("failed", error=entry)
    return Outcome("retried", _delay(rule, run), entry)


def _put_back_unknown(run: Run, entry: dict[str, Any]) -> Outcome:
    """A newer release may know the job. The delay grows with the time that none has taken it."""
    unknown_for = run.extras.get("unknown_for")
    if unknown_for is None:
        return Outcome("unknown", 1.0, entry)
    if unknown_for >= DAY:
        return Outcome("failed", error=entry)
    return Outcome("unknown", min(1 + unknown_for / 2, 10 * MINUTE))


def _is_interruption(run: Run, error: BaseException) -> bool:
    """Unless we caused it, it is an error as any other: the job would come straight back."""
    if run.stop is None:
        return isinstance(error, Interrupted) and run.values is None  # its rate's place lapsed
    return isinstance(error, asyncio.CancelledError | Interrupted)


def _is_outage(run: Run, error: BaseException) -> bool:
    """Whether the job's session lost the database. A refused login will not pass by itself."""
    if run.workspace is None:
        return False
    if not isinstance(error, DBAPIError):
        return run.is_async and isinstance(error, ConnectionRefusedError)  # asyncpg's is bare
    unconnected = isinstance(error, OperationalError) and error.statement is None
    refused = re.search("password|authentication|does not exist", message_of(error))
    return error.connection_invalidated or (unconnected and not refused)


def _delay(rule: Retry, run: Run) -> float:
    try:
        return rule.delay(run.attempt)
    except BaseException:
        log.exception("The retry rule of %s has a faulty wait. The default applies.", run.name)
        return Retry().delay(run.attempt)


def _describe(run: Run, error: BaseException) -> dict[str, Any]:
    """An entry for the job's `errors`. An exception's own methods may raise."""
    lines = []
    with suppress(BaseException):
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
            frames = frames.tb_next
        lines = traceback.format_exception(type(error), error, frames, limit=-50)
    return {
        "type": storable(type(error).__name__, 200),
        "message": storable(message_of(error), 2000),
        "traceback": storable("".join(lines), 8000),
        "attempt": run.attempt,
        "worker": run.claim.host.name,
    }


async def _tell_hooks(run: Run, error: BaseException, kinds: tuple[str, ...]) -> None:
    app = run.claim.host.app
    own = run.declaration.hooks if run.declaration else type(app.hooks)()
    hooks = [hook for kind in kinds for hook in own.within(app.hooks, kind)]
    if not hooks:
        return
    try:
        await run.io(_get_ready_for_hooks, run, kinds != ("on_error",))
    except BaseException:  # they are told all the same, with the arguments as they are
        await _roll_back(run)
    if run.stop is Stop.TAKEN:
        return
    for hook in hooks:
        try:
            await call_hook(run, hook, error)
            if run.workspace is not None and run.workspace.session.in_transaction():
                await run.io(run.workspace.session.commit)
        except BaseException:
            log.exception("The hook %r raised for job %d.", getattr(hook, "__name__", hook), run.id)
            await _roll_back(run)


def _get_ready_for_hooks(run: Run, is_last: bool) -> None:
    """Load the arguments afresh: the rollback has expired them."""
    if is_last:  # a run that has lost its job must not report it as ended
        workspace = Workspace.of(run)
        workspace.hold_job()
        workspace.release()
    if run.declaration is not None:
        values = run.declaration.codec.unpack(run.row[4])
        run.values = Workspace.of(run).load(values) if type(values) is Unloaded else values


async def _roll_back(run: Run) -> None:
    if run.workspace is not None:
        await run.io(run.workspace.roll_back)
