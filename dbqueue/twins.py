"""Async twins of sync methods, so that each piece of logic is written once."""

import copy
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from sqlalchemy.util import greenlet_spawn

from dbqueue.store.caller import AsyncDb, Caller, Db, connect, sync_face

P = ParamSpec("P")
S = TypeVar("S")
B = TypeVar("B", bound="BoundToDb")
T = TypeVar("T")


def twin(
    method: Callable[Concatenate[S, Db, P], T],
) -> Callable[Concatenate[S, AsyncDb, P], Coroutine[Any, Any, T]]:
    """The twin of a method whose first argument is `db`."""

    async def run(self: S, db: AsyncDb, /, *args: P.args, **kwargs: P.kwargs) -> T:
        face = sync_face(db, method.__name__)
        return await greenlet_spawn(lambda: method(self, face, *args, **kwargs))

    run.__doc__ = f"`{method.__name__}`, for an async `db`."
    return run


class BoundToDb:
    """An object that was given its `db` when it was made."""

    def __init__(self, db: "Db | AsyncDb", schema: str) -> None:
        self._db = db
        self._schema = schema

    def _connect(self, verb: str) -> Caller:
        return connect(self._db, self._schema, verb)

    def _bridged(self, verb: str) -> Self:
        bridged = copy.copy(self)
        bridged._db = sync_face(self._db, verb)
        return bridged


def bound_twin(
    method: Callable[Concatenate[B, P], T],
) -> Callable[Concatenate[B, P], Coroutine[Any, Any, T]]:
    """The twin of a method of a `BoundToDb`."""

    async def run(self: B, /, *args: P.args, **kwargs: P.kwargs) -> T:
        bridged = self._bridged(method.__name__)
        return await greenlet_spawn(lambda: method(bridged, *args, **kwargs))

    run.__doc__ = f"`{method.__name__}`, for an async `db`."
    return run
