"""Functions that run around enqueueing and performing, for a whole app or for one job."""

import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from dbqueue.errors import WrongType

if TYPE_CHECKING:
    from dbqueue.call import PendingJob
    from dbqueue.running.current import RunningJob

EnqueueHook = TypeVar("EnqueueHook", bound=Callable[["PendingJob"], object])
PerformHook = TypeVar("PerformHook", bound=Callable[["RunningJob"], object])
AroundHook = TypeVar("AroundHook", bound=Callable[["RunningJob"], Iterator[None]])
ErrorHook = TypeVar("ErrorHook", bound=Callable[["RunningJob", BaseException], object])
Hook = TypeVar("Hook", bound=Callable[..., Any])

# The app's hooks enclose a job's own: they come first on the way in, and last on the way out.
_INWARD = ("before_enqueue", "around_perform", "before_perform")


class Hooks(dict[str, list[Callable[..., Any]]]):
    """Hooks by kind, in the order of their registration. Empty, and so false, until one is."""

    on_enqueue = False  # whether any of them concerns enqueueing

    def within(self, outer: "Hooks", kind: str) -> list[Callable[..., Any]]:
        own, others = self.get(kind, []), outer.get(kind, [])
        return others + own if kind in _INWARD else own + others


class Hookable:
    """The decorators that apps and jobs share."""

    hooks: Hooks

    def before_enqueue(self, hook: EnqueueHook) -> EnqueueHook:
        """Runs before the insert. It may change the job's queue, priority, time, tags and meta."""
        return self._add_sync("before_enqueue", hook)

    def after_enqueue(self, hook: EnqueueHook) -> EnqueueHook:
        """Runs after the insert, inside the caller's transaction."""
        return self._add_sync("after_enqueue", hook)

    def around_perform(self, hook: AroundHook) -> AroundHook:
        """A generator that yields once, around loading the arguments, the job and its commit."""
        yields = bool(inspect.isgeneratorfunction(hook))
        if not yields:
            raise WrongType("An around_perform hook must be a plain `def` that yields once.")
        return self._add("around_perform", hook)

    def before_perform(self, hook: PerformHook) -> PerformHook:
        """Runs once the arguments are loaded."""
        return self._add("before_perform", hook)

    def after_perform(self, hook: PerformHook) -> PerformHook:
        """Runs when the job has returned, before its commit."""
        return self._add("after_perform", hook)

    def on_error(self, hook: ErrorHook) -> ErrorHook:
        """Runs after each failed attempt, the last one included."""
        return self._add("on_error", hook)

    def on_discard(self, hook: ErrorHook) -> ErrorHook:
        """Runs when the job is discarded."""
        return self._add("on_discard", hook)

    def on_failed(self, hook: ErrorHook) -> ErrorHook:
        """Runs when the job is out of attempts, by whatever cause."""
        return self._add("on_failed", hook)

    def _add_sync(self, kind: str, hook: Hook) -> Hook:
        if inspect.iscoroutinefunction(hook):
            raise WrongType(f"A {kind} hook must be a plain `def`: it also serves `enqueue`.")
        self.hooks.on_enqueue = True
        return self._add(kind, hook)

    def _add(self, kind: str, hook: Hook) -> Hook:
        if not callable(hook):
            raise WrongType(f"A {kind} hook must be a function.")
        yields = inspect.isgeneratorfunction(hook) or inspect.isasyncgenfunction(hook)
        if yields and kind != "around_perform":
            raise WrongType(f"A {kind} hook cannot yield. Use around_perform for that.")
        self.hooks.setdefault(kind, []).append(hook)
        return hook
