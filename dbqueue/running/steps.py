"""Parts of a job that are done once: each commits its writes together with a checkpoint."""

import inspect
import json
import logging
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NoReturn

from dbqueue.arguments import Codec, Unloaded, hints
from dbqueue.errors import Interrupted, ResultUnavailable, WrongType, WrongValue
from dbqueue.records import UNSTORABLE
from dbqueue.running.run import Run, Stop
from dbqueue.running.workspace import Workspace
from dbqueue.store import outcomes

log = logging.getLogger("dbqueue.jobs")


class _Unavailable:
    """Stands for a result that could not be stored. Most are ignored, so only its use fails."""

    def __init__(self, reason: str) -> None:
        self.__reason = reason

    def __refuse(self, *_: object) -> NoReturn:
        raise ResultUnavailable(self.__reason)

    __getattr__ = __getitem__ = __iter__ = __call__ = __bool__ = __len__ = __refuse
    __eq__ = __hash__ = __str__ = __format__ = __int__ = __float__ = __refuse


async def take_step(
    run: Run, name: str, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Any:
    if run.stop in (Stop.TAKEN, Stop.TIMEOUT):
        raise Interrupted
    workspace = Workspace.of(run)
    codec = _codec(_return_hint(fn), name)
    saved = await run.io(read_checkpoint, run, name)
    if saved is not None:
        return await run.io(_recall, run, codec, saved)
    try:
        value = await run.io(lambda: fn(*args, **kwargs))
        if inspect.isawaitable(value):
            if not run.is_async:
                raise WrongType(f"The step {name!r} is async, so its job must be an `async def`.")
            value = await value
        await run.io(lambda: commit_checkpoint(run, name, _pack(run, name, codec, value)))
    except BaseException:
        await run.io(workspace.roll_back)  # the job may catch this and go on
        raise
    return value


def read_checkpoint(run: Run, name: str) -> str | None:
    workspace = Workspace.of(run)
    if workspace.has_open_writes():
        raise WrongValue(
            f"The job's session has open writes as {name!r} begins. They would commit with it and "
            "be repeated by the next attempt. Make them in a step of their own."
        )
    saved = outcomes.read_checkpoint(workspace.db, run.id, name)
    workspace.release()
    return saved


def commit_checkpoint(run: Run, name: str, value: str) -> None:
    workspace = Workspace.of(run)
    outcomes.write_checkpoint(workspace.db, run.id, name, value)
    workspace.session.commit()


def _pack(run: Run, name: str, codec: Codec, value: object) -> str:
    """A result that cannot be stored must not make the step run again."""
    Workspace.of(run).session.flush()  # a model that the step made needs its key
    try:
        packed = codec.pack((value,), {})
        text = packed if isinstance(packed, str) else packed.render()[0]
        if len(text.encode()) > run.claim.host.app.max_bytes:
            raise ValueError("It is too large.")
    except Exception as error:
        reason = f"The step {name!r} is done, but later attempts cannot have its result. {error}"
        log.warning("Job %d: %s", run.id, reason)
        return json.dumps({"$unstorable": reason[:1000]})
    return text


def _recall(run: Run, codec: Codec, saved: str) -> Any:
    if saved.startswith(UNSTORABLE):
        return _Unavailable(json.loads(saved)["$unstorable"])
    values = codec.unpack(saved)
    return (Workspace.of(run).load(values) if type(values) is Unloaded else values)["result"]


def _return_hint(fn: Callable[..., Any]) -> Any:
    declared = getattr(fn, "__annotations__", {})
    return hints.resolve(declared["return"], fn) if "return" in declared else Any


def _codec(hint: Any, name: str) -> Codec:
    try:
        return _shared_codec(hint, repr(hint))
    except TypeError:  # a hint need not be hashable
        return _shared_codec.__wrapped__(hint, name)


@lru_cache(maxsize=256)
def _shared_codec(hint: Any, _spelling: str) -> Codec:
    """A step's result is stored as an argument is, so it may be a model."""

    def holder(result: Any) -> None: ...

    holder.__annotations__["result"] = hint
    return Codec(holder, "The step")
