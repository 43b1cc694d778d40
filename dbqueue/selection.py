"""A set of jobs, described by filters: to read, count or change in the caller's transaction."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from sqlalchemy.util import greenlet_spawn

from dbqueue.arguments import about, has_key, is_mapped
from dbqueue.errors import WrongType, WrongValue, suggestion
from dbqueue.options import checked_time, listed
from dbqueue.records import JobRecord
from dbqueue.refs import JobRef
from dbqueue.store import selections
from dbqueue.store.caller import AsyncDb, Db
from dbqueue.store.selections import FINISHED_STATES, LIVE_STATES
from dbqueue.text import checked_name
from dbqueue.twins import BoundToDb, bound_twin

if TYPE_CHECKING:
    from dbqueue.app import App
    from dbqueue.batch import Batch
    from dbqueue.job import Job

IDS_A_QUERY = 50_000
JOBS_A_QUERY = 200

# Other queues' words. By spelling alone, the nearest to "dead" would be "ready".
_ELSEWHERE = {"dead": "failed", "retry": "scheduled", "retrying": "scheduled", "done": "succeeded"}


class Filters(TypedDict, total=False):
    """A job must match every filter. A list means any of them, but for `tag` and `about`: all."""

    id: "int | JobRef[Any] | Iterable[int | JobRef[Any]]"
    name: "str | Job[..., Any] | Iterable[str | Job[..., Any]]"
    queue: str | Iterable[str]
    state: str | Iterable[str]
    tag: str | Iterable[str]
    about: object
    batch: "int | Batch"
    error: str


class Selection(BoundToDb):
    def __init__(
        self, app: "App", db: "Db | AsyncDb", everything: bool, **filters: Unpack[Filters]
    ) -> None:
        super().__init__(db, app.schema)
        self._app = app
        self._everything = everything
        self.filters = dict(_checked(app, name, value) for name, value in filters.items())

    def __iter__(self) -> Iterator[JobRecord]:
        """The jobs in the order of their ids, a few in memory at a time."""
        for page in self._pages():
            yield from page

    async def __aiter__(self) -> AsyncIterator[JobRecord]:
        pages = self._bridged("iter")._pages()
        while (page := await greenlet_spawn(next, pages, None)) is not None:
            for job in page:
                yield job

    def __bool__(self) -> bool:
        """Whether any job matches."""
        with self._connect("count") as db:
            return bool(selections.find_ids(db, self.filters, 0, 1))

    def __repr__(self) -> str:
        return f"<Selection of {self.filters or 'all jobs'}>"

    def count(self) -> int:
        with self._connect("count") as db:
            return selections.count(db, self.filters)

    def cancel(self, *, everything: bool = False) -> int:
        """End the unfinished jobs. A running one is told to stop, and its commit is refused."""
        return self._change("cancel", everything, selections.cancel)

    def retry(self, *, everything: bool = False) -> int:
        """Run the failed jobs again, with all their attempts.

        Selected by id or by state, discarded and cancelled jobs come back too, and scheduled
        ones run now.
        """
        states = ["failed"]
        if self.filters.keys() & {"ids", "states"}:
            states += ["scheduled", "discarded", "cancelled"]
        return self._change("retry", everything, selections.retry, states)

    def reschedule(self, run_at: datetime, *, everything: bool = False) -> int:
        """Move the jobs that are waiting to another time."""
        return self._change("reschedule", everything, selections.reschedule, checked_time(run_at))

    def delete(self, *, everything: bool = False) -> int:
        """Remove the jobs from both tables, with no record."""
        return self._change("delete", everything, selections.delete)

    acount = bound_twin(count)
    acancel = bound_twin(cancel)
    aretry = bound_twin(retry)
    areschedule = bound_twin(reschedule)
    adelete = bound_twin(delete)

    def id_pages(self, size: int, after: int = 0) -> Iterator[list[int]]:
        """The ids, in lists of `size`: for changing many jobs in many short transactions."""
        while True:
            with self._connect("iter") as db:
                ids = selections.find_ids(db, self.filters, after, IDS_A_QUERY)
            for start in range(0, len(ids), size):
                yield ids[start : start + size]
            if len(ids) < IDS_A_QUERY:
                return
            after = ids[-1]

    def _pages(self) -> Iterator[list[JobRecord]]:
        states = self.filters.get("states", LIVE_STATES + FINISHED_STATES)
        for ids in self.id_pages(JOBS_A_QUERY):
            with self._connect("iter") as db:
                rows = selections.read_jobs(db, ids)
            jobs = (JobRecord.from_row(self._app, row) for row in rows)
            yield [job for job in jobs if job.state in states]

    def _change(self, verb: str, everything: bool, act: Callable[..., int], *args: object) -> int:
        if not (self.filters or everything or self._everything):
            raise WrongValue(f"This would {verb} every job. Add a filter, or everything=True.")
        with self._connect(verb) as db:
            return act(db, self.filters, *args)


def _checked(app: "App", name: str, value: Any) -> tuple[str, Any]:
    """The filter as the store takes it."""
    if name not in Filters.__annotations__:
        raise WrongType(f"There is no filter {name!r}.{suggestion(name, Filters.__annotations__)}")
    if value is None:
        raise WrongValue(f"{name} is None, which would match any job. Leave it out to mean that.")
    values = [value] if is_mapped(value) else listed(value)
    if not values and name in ("state", "tag", "about"):
        raise WrongValue(f"{name} is empty. Leave it out to match any job.")
    match name:
        case "id":
            return "ids", [checked_id(each) for each in values]
        case "name":
            return "names", [known for each in values for known in _names(app, each)]
        case "queue":
            return "queues", [checked_name(each, "queue").strip() for each in values]
        case "state":
            return "states", [_state(each) for each in values]
        case "tag":
            return "tags", [checked_name(each, "tag") for each in values]
        case "about":
            return "about", [_about(each) for each in values]
        case "batch":
            return "batch", checked_id(value)
    return "error", checked_name(value, "error")


def checked_id(value: Any) -> int:
    id = value if is_mapped(value) else getattr(value, "id", value)
    if type(id) is not int:
        raise WrongType(f"An id must be an int or a JobRef, not {type(value).__name__}.")
    return id if 0 < id < 2**63 else 0  # no job has such an id


def _names(app: "App", value: Any) -> list[str]:
    declaration = getattr(value, "declaration", None)
    declaration = declaration or app.declarations.get(checked_name(value, "name"))
    return [declaration.name, *declaration.aliases] if declaration else [value]


def _state(value: object) -> str:
    state = checked_name(value, "state").strip().lower().replace("canceled", "cancelled")
    known = LIVE_STATES + FINISHED_STATES
    if state not in known:
        hint = suggestion(_ELSEWHERE.get(state, state), known)
        raise WrongValue(f"There is no state {state!r}.{hint} The states are {', '.join(known)}.")
    return state


def _about(value: object) -> str:
    if not is_mapped(value):
        raise WrongType(f"about takes a model's instance, not {type(value).__name__}.")
    # No job can be about a row that has no key yet.
    return about(value) if has_key(value) else ""
