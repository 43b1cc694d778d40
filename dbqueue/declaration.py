"""What `@app.job` says about a function: all that enqueueing and running it have to know."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from dbqueue.arguments import Codec
from dbqueue.durations import Duration, seconds
from dbqueue.errors import WrongType, WrongValue, suggestion
from dbqueue.flow import Concurrency, Rate, Unique
from dbqueue.hooks import Hooks
from dbqueue.keys import KeyOf, key_function, stored_key
from dbqueue.options import Options, listed
from dbqueue.retry import ErrorKinds, Retry, error_kinds, retry_rules
from dbqueue.text import checked_name

if TYPE_CHECKING:
    from dbqueue.app import App


class Declared(TypedDict, total=False):
    """What `@app.job(...)` takes."""

    name: str | None
    queue: str
    priority: int
    retry: Retry | Sequence[Retry] | None
    discard_on: ErrorKinds
    timeout: Duration | None
    unique: bool | Unique | None
    concurrency: Concurrency | None
    rate: Rate | None
    aliases: Iterable[str]


class Declaration:
    def __init__(self, app: "App", fn: Callable[..., Any], **declared: Unpack[Declared]) -> None:
        _check(fn, declared)
        self.app = app
        self.fn = fn
        self.name = checked_name(declared.get("name") or _default_name(fn), "A job's name")
        self.aliases = [checked_name(a, "An alias") for a in listed(declared.get("aliases", ()))]
        self.is_async = inspect.iscoroutinefunction(fn)
        self.codec = Codec(fn, self.name)
        self.options = Options(self.name, self.is_async).changed(
            queue=declared.get("queue"), priority=declared.get("priority")
        )
        self.hooks = Hooks()

        retry = declared.get("retry")
        self.retry = (retry_rules(retry) if retry is not None else ()) + app.retry
        self.discard_on = error_kinds(declared.get("discard_on", ()), "discard_on")
        timeout = declared.get("timeout")
        self.timeout = app.timeout if timeout is None else checked_timeout(timeout)

        unique = declared.get("unique")
        self.unique = Unique() if unique is True else unique or None
        self.concurrency = declared.get("concurrency")
        self.rate = declared.get("rate")
        self.limit_keys: dict[str, KeyOf] = {
            f"{kind}_key": self._key_of(f"{kind}:{rule.group or self.name}", rule.key)
            for kind, rule in (("concurrency", self.concurrency), ("rate", self.rate))
            if rule is not None
        }
        self._unique_key = self._key_of(self.name, self.unique.key) if self.unique else None
        self.is_keyed = bool(self.unique or self.limit_keys)

    def hooks_for(self, kind: str) -> list[Callable[..., Any]]:
        return self.hooks.within(self.app.hooks, kind)

    def unique_key(self, values: Mapping[str, Any]) -> str:
        if self.unique and self.unique.key is not None and self._unique_key:
            return self._unique_key(values)
        return stored_key(f"{self.name}:{self.codec.fingerprint(values)}")

    def _key_of(self, prefix: str, key: Any) -> KeyOf:
        return key_function(prefix, key, self.codec, inspect.signature(self.fn).parameters)


def checked_timeout(timeout: Duration) -> float:
    if not (length := seconds(timeout, "timeout")):
        raise WrongValue("timeout must be longer than 0 seconds.")
    return length


def _default_name(fn: Callable[..., Any]) -> str:
    module = fn.__module__
    if module == "__main__":
        # A script that enqueues must use the name under which a worker imports it.
        spec = fn.__globals__.get("__spec__")
        path = fn.__globals__.get("__file__", "")
        module = spec.name if spec else inspect.getmodulename(path) or module
    return f"{module}.{fn.__qualname__}"


def _check(fn: object, declared: Mapping[str, object]) -> None:
    if not inspect.isfunction(fn):
        raise WrongType("@app.job goes on a `def` or an `async def`. Options take keywords.")
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise WrongType(f"{fn.__qualname__} yields, so calling it would run none of its code.")
    kinds = {"unique": (Unique, bool), "concurrency": (Concurrency,), "rate": (Rate,)}
    for option, value in declared.items():
        if option not in Declared.__annotations__:
            hint = suggestion(option, Declared.__annotations__)
            raise WrongType(f"@app.job has no option {option!r}.{hint}")
        if option in kinds and value is not None and not isinstance(value, kinds[option]):
            raise WrongType(f"{option} must be a dbqueue.{kinds[option][0].__name__}(...).")
