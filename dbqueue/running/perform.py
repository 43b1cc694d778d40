"""A job's whole run."""

import asyncio
import inspect
import json
import logging
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

from dbqueue.arguments import Unloaded
from dbqueue.declaration import Declaration
from dbqueue.errors import Interrupted, WrongType
from dbqueue.records import read_meta
from dbqueue.running.current import job_of
from dbqueue.running.failure import call_hook, conclude
from dbqueue.running.run import Run, current_run
from dbqueue.running.workspace import Workspace
from dbqueue.text import message_of, printable

log = logging.getLogger("dbqueue.jobs")


async def perform(run: Run) -> None:
    """Leaves the outcome on `run`, and never raises. Call it in a Context of its own."""
    current_run.set(run)
    try:
        if run.extras:
            restore_context(run)
        if run.verdict is not None:
            raise run.verdict
        if run.start_by is not None and time.monotonic() > run.start_by:
            raise Interrupted
        declaration = run.declaration
        assert declaration is not None  # or else there is a verdict
        if declaration.hooks or declaration.app.hooks:
            await _around(run, declaration, declaration.hooks_for("around_perform"))
        else:
            await _attempt(run, declaration, False)
    except BaseException as error:
        run.task = None
        await conclude(run, error)
    if run.workspace is not None:
        await run.io(run.workspace.close)
    run.values = None  # a finished run waits to be saved, and its arguments may be large


async def _attempt(run: Run, declaration: Declaration, hooked: bool) -> None:
    codec = declaration.codec
    values = codec.unpack(run.row[4])
    if type(values) is Unloaded:
        values = await run.io(Workspace.of(run).load, values)
    run.values = values
    if hooked:
        await _call_hooks(run, declaration, "before_perform")

    if codec.by_keyword:
        value = declaration.fn(**values)
    else:
        args, kwargs = codec.split(values)
        value = declaration.fn(*args, **kwargs)
    if declaration.is_async:
        value = await value
        run.task = None
    if value is not None:
        _keep_result(run, declaration, value)
    if run.unawaited_steps:
        raise WrongType("In an `async def` job, a step must be awaited: `await job.step(...)`.")

    if hooked:
        await _call_hooks(run, declaration, "after_perform")
    if run.workspace is not None and run.workspace.session.in_transaction():
        await run.io(run.workspace.finish)


async def _around(run: Run, declaration: Declaration, hooks: list[Callable[..., Any]]) -> None:
    """A hook may replace the attempt's error, but not swallow it: its writes are not committed."""
    if not hooks:
        return await _attempt(run, declaration, True)
    generator: Generator[None] = hooks[0](job_of(run))
    if not await run.io(_resume, generator, None):
        raise WrongType(f"The around_perform hook {hooks[0].__name__} did not yield.")
    try:
        await _around(run, declaration, hooks[1:])
    except BaseException as error:
        await run.io(_resume, generator, error)
        raise
    if await run.io(_resume, generator, None):
        log.error("The around_perform hook %s yielded twice.", hooks[0].__name__)


def _resume(generator: Generator[None], error: BaseException | None) -> bool:
    """Returns whether it yielded."""
    with suppress(StopIteration):
        next(generator) if error is None else generator.throw(error)
        return True
    return False


async def _call_hooks(run: Run, declaration: Declaration, kind: str) -> None:
    for hook in declaration.hooks_for(kind):
        await call_hook(run, hook)


def restore_context(run: Run) -> None:
    variables = run.claim.host.app.context
    if variables and run.extras.get("meta"):
        meta = read_meta(run.extras["meta"])
        for variable in variables:
            if variable.name in meta:
                variable.set(meta[variable.name])


def _keep_result(run: Run, declaration: Declaration, value: object) -> None:
    """A value that cannot be stored is noted as such: the work is done all the same."""
    if inspect.iscoroutine(value) or asyncio.isfuture(value):
        if inspect.iscoroutine(value):
            value.close()
        raise WrongType(
            f"{declaration.name} returned a coroutine, whose work is not done. Await it in an "
            "`async def`. A decorator around an async job must be async too."
        )
    try:
        run.result = declaration.codec.pack_result(value)
        if len(run.result.encode()) > declaration.app.max_bytes:
            raise ValueError(f"it takes more than {declaration.app.max_bytes:,} bytes")
    except Exception as error:
        reason = f"The result of job {run.id} could not be stored: {message_of(error)}"
        log.warning("%s", printable(reason))
        run.result = json.dumps({"$unstorable": reason[:1000]})
