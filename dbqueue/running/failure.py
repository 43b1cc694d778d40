"""What becomes of an attempt that raised."""

import asyncio
import inspect
import logging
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
)
from dbqueue.retry import Retry, rule_for
from dbqueue.running.current import job_of
from dbqueue.running.run import RETURNED, Outcome, Run, Stop
from dbqueue.running.verdicts import MOST_DEATHS, is_poison
from dbqueue.running.workspace import Workspace
from dbqueue.text import storable

log = logging.getLogger("dbqueue.jobs")

_HOOKS = {
    "retried": ("on_error",),
    "failed": ("on_error", "on_failed"),
    "discarded": ("on_discard",),
}


async def conclude(run: Run, error: BaseException) -> None:
    """Roll back, decide on the outcome, and tell the hooks."""
    if run.state is not None:
        log.error("Job %d had committed when its around_perform raised.", run.id, exc_info=error)
        return
    run.result = None
    if run.workspace is not None:
        await run.io(run.workspace.roll_back)
    error = _as_it_counts(run, error)
    run.outcome = _decide(run, error)
    if run.outcome.kind in ("retried", "failed") or run.outcome.error:
        run.claim.host.failed(error)
    if run.stop is not Stop.TAKEN and run.extras.get("deaths", 0) <= MOST_DEATHS + 1:
        await _tell_hooks(run, error, _HOOKS.get(run.outcome.kind, ()))


async def call_hook(run: Run, hook: Callable[..., Any], *more: object) -> None:
    answer = await run.io(hook, job_of(run), *more)
    if inspect.iscoroutine(answer):
        await answer if run.is_async else asyncio.run(answer)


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
    interrupted = isinstance(error, asyncio.CancelledError) and run.stop is not None
    if interrupted or isinstance(error, Interrupted | NotOwned) or run.stop is Stop.TAKEN:
        return RETURNED
    if isinstance(error, Snooze):
        return Outcome("snoozed", seconds(error.wait, "Snooze's wait"))
    if run.values is None and _is_outage(error):  # none of the job's code has run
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


def _is_outage(error: BaseException) -> bool:
    if not isinstance(error, DBAPIError):
        return isinstance(error, ConnectionRefusedError)  # asyncpg's is not wrapped
    unconnected = isinstance(error, OperationalError) and error.statement is None
    return error.connection_invalidated or unconnected


def _delay(rule: Retry, run: Run) -> float:
    try:
        return rule.delay(run.attempt)
    except BaseException:
        log.exception("The retry rule of %s has a faulty wait. The default applies.", run.name)
        return Retry().delay(run.attempt)


def _describe(run: Run, error: BaseException) -> dict[str, Any]:
    """An entry for the job's `errors`. An exception's own methods may raise."""
    message, lines = "<unprintable>", []
    with suppress(BaseException):
        message = str(error)
    with suppress(BaseException):
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
            frames = frames.tb_next
        lines = traceback.format_exception(type(error), error, frames, limit=-50)
    return {
        "type": storable(type(error).__name__, 200),
        "message": storable(message, 2000),
        "traceback": storable("".join(lines), 8000),
        "attempt": run.attempt,
        "worker": run.claim.host.name,
    }


async def _tell_hooks(run: Run, error: BaseException, kinds: tuple[str, ...]) -> None:
    app = run.claim.host.app
    own = run.declaration.hooks if run.declaration else type(app.hooks)()
    hooks = [hook for kind in kinds for hook in own.within(app.hooks, kind)]
    if not hooks or not await run.io(_get_ready_for_hooks, run, kinds != ("on_error",)):
        return
    workspace = Workspace.of(run)
    for hook in hooks:
        try:
            await call_hook(run, hook, error)
            if workspace.session.in_transaction():
                await run.io(workspace.session.commit)
        except BaseException:
            log.exception("The hook %r raised for job %d.", getattr(hook, "__name__", hook), run.id)
            await run.io(workspace.roll_back)


def _get_ready_for_hooks(run: Run, is_last: bool) -> bool:
    """Load the arguments afresh, if that can be done. Returns whether the hooks are to run."""
    workspace = Workspace.of(run)
    try:
        if is_last:  # a run that has lost its job must not report it as ended
            workspace.hold_job()
            workspace.release()
        if run.declaration is not None:
            values = run.declaration.codec.unpack(run.row[4])
            run.values = workspace.load(values) if type(values) is Unloaded else values
    except Exception as error:
        workspace.roll_back()
        return not isinstance(error, NotOwned)
    return True
