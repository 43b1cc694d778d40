"""From a call to the row that it inserts: models, context, hooks, keys and the size limit."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from dbqueue.call import Call, PendingJob
from dbqueue.errors import Error, WrongType, WrongValue
from dbqueue.hooks import Hooks
from dbqueue.instances import secure_rows
from dbqueue.options import Options
from dbqueue.store.caller import AsyncPsycopgCaller, Bridged, Caller, EngineCaller
from dbqueue.store.inserts import NewJob

if TYPE_CHECKING:
    from dbqueue.app import App


class Prepared(NamedTuple):
    job: NewJob
    args: str
    options: Options
    pending: PendingJob | None  # if there are hooks
    hooks: Hooks


def surely_fits(app: "App") -> int:
    """The length of packed arguments that are within the limit in any script."""
    return app.max_bytes // 4


def is_plain(app: "App", call: Call) -> bool:
    """Whether calls with these options need no preparing, unless their arguments do."""
    declaration = call.declaration
    options = call.options
    return (
        declaration is not None
        and declaration.app is app
        and not (declaration.is_keyed or app.context)
        and not (declaration.hooks.on_enqueue or app.hooks.on_enqueue)
        and not (options.after or options.meta)
    )


def prepare(app: "App", caller: Caller | None, call: Call, *, unique: bool = True) -> Prepared:
    if not isinstance(call, Call):
        raise WrongType(f"Expected a call, as made by `f.call(...)`, not {type(call).__name__}.")
    declaration = call.declaration
    options = call.options
    extra: dict[str, Any] = {}

    if isinstance(call.packed, str):
        args = call.packed
    else:
        secure_rows(caller, call.packed.instances)
        args, extra["about"] = call.packed.render()
    if declaration is None and (known := app.declarations.get(options.name)) and known.is_async:
        extra["is_async"] = True

    pending = None
    hooks = declaration.hooks if declaration else Hooks()
    if caller is not None:
        options = _with_context(app, options)
        if hooks.on_enqueue or app.hooks.on_enqueue:
            pending = _pending(call, options, caller)
            for hook in hooks.within(app.hooks, "before_enqueue"):
                hook(pending)
            options = _as_hooks_left_it(options, pending)

    if declaration is not None and declaration.is_keyed:
        extra |= _keys(call, options, unique)
    job = {**options.new_job, **extra} if extra else options.new_job
    _check_size(app, job, args)
    return Prepared(job, args, options, pending, hooks)


def _with_context(app: "App", options: Options) -> Options:
    unset = object()
    saved = {var.name: value for var in app.context if (value := var.get(unset)) is not unset}
    return replace(options, meta=saved | dict(options.meta)) if saved else options


def _pending(call: Call, options: Options, caller: Caller) -> PendingJob:
    return PendingJob(
        name=options.name,
        args=call.args,
        db=_db_for_hooks(caller),
        queue=options.queue,
        priority=options.priority,
        wait=options.wait,
        run_at=options.run_at,
        tags=list(options.tags),
        meta=dict(options.meta),
    )


def _db_for_hooks(caller: Caller) -> object:
    """What a plain `def` can enqueue with, in the transaction of the job."""
    if isinstance(caller, EngineCaller):
        return caller.connection()
    return Bridged(caller.db) if isinstance(caller, AsyncPsycopgCaller) else caller.db


def _as_hooks_left_it(options: Options, job: PendingJob) -> Options:
    moved = job.run_at != options.run_at
    return replace(options, wait=None, run_at=None).changed(
        queue=job.queue,
        priority=job.priority,
        wait=None if moved and job.run_at else job.wait,
        run_at=job.run_at if moved or job.wait is None else None,
        tags=job.tags,
        meta=job.meta,
    )


def _keys(call: Call, options: Options, unique: bool) -> dict[str, Any]:
    declaration = call.declaration
    assert declaration is not None
    values = call.args
    try:
        fields: dict[str, Any] = {c: key(values) for c, key in declaration.limit_keys.items()}
        # A twin would not wait for this call's parents, so such a call is a job of its own.
        if declaration.unique and unique and not options.after:
            fields |= declaration.unique.fields | {"unique_key": declaration.unique_key(values)}
            if options.wait is not None:
                fields.pop("wait", None)
    except (AttributeError, LookupError, TypeError) as error:
        if isinstance(error, Error):
            raise
        raise WrongValue(f"{call.name}: its key cannot be made: {error!r}.") from error
    return fields


def _check_size(app: "App", job: NewJob, args: str) -> None:
    text = args + job["meta"] if "meta" in job else args
    size = len(text) if text.isascii() else len(text.encode())
    if size > app.max_bytes:
        raise WrongValue(
            f"{job['name']}: the arguments take {size:,} bytes, and the limit is {app.max_bytes:,}."
            " Pass an id or a file's name instead, or raise App(max_bytes=...)."
        )
