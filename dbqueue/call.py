"""A call of a job that has not been sent yet."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Unpack

from dbqueue.arguments import WithModels, pack_untyped
from dbqueue.durations import Duration
from dbqueue.options import Changes, Options
from dbqueue.text import checked_name

if TYPE_CHECKING:
    from dbqueue.declaration import Declaration


class Call:
    """Made by `f.call(...)`, or by name where the job's module is not imported.

    A call by name is treated as a plain SQL insert is: the worker checks its arguments and applies
    the job's retries and limits, and it gets no uniqueness or enqueue hooks of the job's own.
    """

    __slots__ = ("declaration", "given", "options", "packed")

    declaration: "Declaration | None"
    given: Mapping[str, Any] | None  # only where `packed` cannot be read back
    options: Options
    packed: str | WithModels

    def __init__(
        self, name: str, args: Mapping[str, Any] | None = None, **options: Unpack[Changes]
    ) -> None:
        self.declaration = None
        self.given = {} if args is None else args
        self.options = Options(checked_name(name, "A job's name")).changed(**options)
        self.packed = pack_untyped(self.given, name)

    def __repr__(self) -> str:
        return f"<Call {self.name}>"

    @property
    def name(self) -> str:
        return self.options.name

    @property
    def args(self) -> dict[str, Any]:
        """The arguments that were given, by parameter name."""
        if self.given is not None:
            return dict(self.given)
        assert self.declaration is not None and isinstance(self.packed, str)
        return self.declaration.codec.unpack(self.packed)


@dataclass
class PendingJob:
    """What enqueue hooks get. `id` and `duplicate` are set once the job is inserted."""

    name: str
    args: Mapping[str, Any]
    db: Any
    queue: str
    priority: int
    wait: Duration | None
    run_at: datetime | None
    tags: list[str]
    meta: dict[str, Any]
    id: int | None = None
    duplicate: bool = False
