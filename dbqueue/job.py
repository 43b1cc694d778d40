"""A declared function, and the ways to enqueue it."""

import functools
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from sqlalchemy import inspect
from sqlalchemy.util import greenlet_spawn

from dbqueue.call import Call
from dbqueue.declaration import Declaration
from dbqueue.enqueue import enqueue_one
from dbqueue.errors import WrongType, WrongValue
from dbqueue.hooks import Hookable
from dbqueue.options import Changes
from dbqueue.refs import JobRef
from dbqueue.store.caller import AsyncDb, Db, connect, sync_face

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")
Model = TypeVar("Model")


class Job(Hookable, Generic[P, R]):
    """What `@app.job` returns. Calling it runs the function, here and now."""

    def __init__(self, declaration: Declaration) -> None:
        functools.update_wrapper(self, declaration.fn, updated=())
        self.declaration = declaration
        self.name = declaration.name
        self.hooks = declaration.hooks
        self._options = declaration.options
        self._instance: tuple[object, ...] = ()

    def __repr__(self) -> str:
        return f"<Job {self.name}>"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.declaration.fn(*self._instance, *args, **kwargs)
        return result

    def set(self, **options: Unpack[Changes]) -> Self:
        """A copy that enqueues with another queue, priority, wait, run_at, tags, meta or after."""
        changed = self._copy()
        changed._options = self._options.changed(**options)
        return changed

    def call(self, /, *args: P.args, **kwargs: P.kwargs) -> Call:
        """A call for `enqueue_all`, a batch or a schedule. Its arguments are checked now."""
        given = self._instance + args
        call = Call.__new__(Call)
        call.declaration = self.declaration
        call.options = self._options
        call.packed = packed = self.declaration.codec.pack(given, kwargs)
        call.given = None if type(packed) is str else self.declaration.codec.bind(given, kwargs)
        return call

    def enqueue(self, db: Db, /, *args: P.args, **kwargs: P.kwargs) -> JobRef[R]:
        """Insert the job in `db`'s transaction, which is left open."""
        app = self.declaration.app
        with connect(db, app.schema, "enqueue") as caller:
            return enqueue_one(app, caller, self.call(*args, **kwargs))

    async def aenqueue(self, db: AsyncDb, /, *args: P.args, **kwargs: P.kwargs) -> JobRef[R]:
        """`enqueue`, for an async `db`."""
        face = sync_face(db, "enqueue")
        return await greenlet_spawn(lambda: self.enqueue(face, *args, **kwargs))

    def delay(self, /, *args: P.args, **kwargs: P.kwargs) -> JobRef[R]:
        """For a job on a model's method: enqueue it in the instance's own session."""
        state = self._state()
        if state.async_session is not None and not _in_bridge():
            raise WrongType("An instance in an AsyncSession needs `await ...adelay(...)`.")
        return self.enqueue(state.session, *args, **kwargs)

    async def adelay(self, /, *args: P.args, **kwargs: P.kwargs) -> JobRef[R]:
        """`delay`, for an instance in an AsyncSession."""
        session = self._state().async_session
        if session is None:
            raise WrongType("An instance in a Session needs `delay(...)`, not `adelay(...)`.")
        return await self.aenqueue(session, *args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: "Job[Concatenate[Model, Rest], R]", instance: Model, owner: type, /
    ) -> "Job[Rest, R]": ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Any:
        if instance is None:
            return self
        bound = self._copy()
        bound._instance = (instance,)
        return bound

    def _copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def _state(self) -> Any:
        state: Any = inspect(self._instance[0], raiseerr=False) if self._instance else None
        if state is None:
            raise WrongType(f"{self.name} is no method of a model. Use `enqueue(db, ...)`.")
        if state.session is None:
            raise WrongValue(f"This {state.class_.__name__} is in no session. Add it to one first.")
        return state


def _in_bridge() -> bool:
    """Whether sync code may use an AsyncSession's sync face here, as in an ORM event."""
    from sqlalchemy.util.concurrency import in_greenlet

    return in_greenlet()
