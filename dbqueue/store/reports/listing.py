"""A page of jobs, found by walking one index for a bounded distance.

Most filters have no index, since each would slow every job. So a page looks at a window of rows,
and says where it stopped.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from psycopg.errors import QueryCanceled

from dbqueue.errors import WrongValue
from dbqueue.store.reports.batches import members
from dbqueue.store.reports.jobs import JobSummary, summaries
from dbqueue.store.reports.reader import Reader
from dbqueue.store.selections import FINISHED_STATES, LIVE_STATES, Filters, conditions, parameters

WINDOW = 4000
SECONDS = 0.04

Key = tuple[Any, ...]  # a place in an index; its last part is the id


@dataclass(frozen=True)
class Page:
    jobs: list[JobSummary]
    next: str | None  # the cursor that goes on from here; None at the end
    cut_short: bool  # the window ended before the page was full


@dataclass(frozen=True)
class _Walk:
    table: str
    where: str = "true"  # only what the index itself answers
    key: tuple[str, ...] = ("id",)
    prefix: tuple[str, ...] = ()  # the index's first column, where `where` fixes it
    fenced: bool = False  # few rows: find them all, then sort them

    @property
    def newest_first(self) -> bool:
        return self.key == ("id",)


class _Found(NamedTuple):
    keys: list[Key]
    horizon: Key | None  # where the window ended, if rows may lie beyond


_READY = ("is_async", "priority", "run_at", "id")
_DROPPED = "state = ANY (ARRAY['{}']) AND state <> 'succeeded'"
_WALKS = {
    "ready": _Walk("jobs", "state = 'ready'", _READY),
    "scheduled": _Walk("jobs", "state = 'scheduled'", ("run_at", "id")),
    "running": _Walk("jobs", "state = 'running'", fenced=True),
    "blocked": _Walk("jobs", "state = 'blocked'"),
    "failed": _Walk("jobs", "state = 'failed'"),
    "succeeded": _Walk("finished_jobs"),
    "discarded": _Walk("finished_jobs", _DROPPED.format("discarded"), prefix=("state",)),
    "cancelled": _Walk("finished_jobs", _DROPPED.format("cancelled"), prefix=("state",)),
}
_READY_IN_QUEUE = _Walk("jobs", "state = 'ready' AND queue = ANY (:queues)", _READY, ("queue",))
_PARSERS: dict[str, Callable[[str], object]] = {
    "is_async": lambda text: text == "True",
    "run_at": datetime.fromisoformat,
}


def job_page(
    db: Reader,
    filters: Filters,
    cursor: str | None = None,
    size: int = 50,
    window: int = WINDOW,
    seconds: float = SECONDS,
) -> Page:
    """Newest first. But ready jobs alone come in claiming order, and scheduled ones by time.

    It looks at one window after another, until the page is full or `seconds` have passed.
    """
    walks = _walks(filters)
    deadline = time.monotonic() + seconds
    horizon = _parsed(cursor, walks[0]) if cursor else None
    keys: list[Key] = []
    while True:
        wanted = size + 1 - len(keys)
        more, horizon = _merged([_search(db, w, filters, horizon, wanted, window) for w in walks])
        keys += more
        if len(keys) >= size or not horizon or time.monotonic() >= deadline:
            break
    last = keys[size - 1] if len(keys) > size else horizon
    jobs = summaries(db, [key[-1] for key in keys[:size]])
    states = filters.get("states", _WALKS)
    return Page(
        [job for job in jobs if job.state in states],  # some have moved on meanwhile
        "_".join(map(str, last)) if last else None,
        cut_short=horizon is not None and len(keys) < size,
    )


def _merged(found: list[_Found]) -> _Found:
    if len(found) == 1:
        return found[0]
    # Several walks all go by id. Beyond the nearest horizon, one of them has not looked.
    horizon = max((each.horizon for each in found if each.horizon), default=None)
    keys = {key for each in found for key in each.keys if not horizon or key >= horizon}
    return _Found(sorted(keys, reverse=True), horizon)


def _walks(filters: Filters) -> list[_Walk]:
    states = set(filters.get("states", _WALKS))
    if len(states) == 1:
        in_one_queue = states == {"ready"} and len(filters.get("queues", ())) == 1
        return [_READY_IN_QUEUE if in_one_queue else _WALKS[states.pop()]]
    tables = {"jobs": LIVE_STATES, "finished_jobs": FINISHED_STATES}
    return [_Walk(table) for table, held in tables.items() if states.intersection(held)]


def _search(
    db: Reader, walk: _Walk, filters: Filters, after: Key | None, wanted: int, window: int
) -> _Found:
    if "error" in filters and walk.table == "finished_jobs":
        window = window // 10 + 1  # each row's errors have to be unpacked
    ids = filters.get("ids")
    if ids is None:
        found = _scan(db, walk, filters, after, wanted, window)
        ids = _few_by_index(db, walk, filters, window // 2) if found.horizon else None
        if ids is None:
            return found
    among = replace(walk, where="id = ANY (CAST(:ids AS bigint[]))", fenced=True)
    return _scan(db, among, {**filters, "ids": ids}, after, wanted, len(ids) + 1)


def _scan(
    db: Reader, walk: _Walk, filters: Filters, after: Key | None, wanted: int, window: int
) -> _Found:
    key = ", ".join(walk.key)
    direction, beyond = (" DESC", "<") if walk.newest_first else ("", ">")
    order = ", ".join(column + direction for column in walk.prefix + walk.key)
    place = {f"after_{column}": part for column, part in zip(walk.key, after or (), strict=False)}
    onward = f"({key}) {beyond} ({', '.join(':' + name for name in place)})" if after else "true"
    states = ", ".join(f"'{state}'" for state in _WALKS if state in filters.get("states", _WALKS))
    matches = " AND ".join([f"state IN ({states})", *conditions(filters, walk.table)])
    sql = f"""
        SELECT * FROM (
            SELECT ({matches}) IS TRUE AS hit,
                   row_number() OVER (ORDER BY {order} ROWS CURRENT ROW) = :window AS is_last, {key}
            FROM (SELECT * FROM dbqueue.{walk.table} WHERE {walk.where}
                  {"OFFSET 0" if walk.fenced else ""}) AS job
            WHERE {onward} ORDER BY {order} LIMIT :window
        ) AS walked WHERE hit OR is_last LIMIT :wanted
    """
    rows = db.rows(sql, window=window, wanted=wanted, **place, **parameters(filters))
    keys = [tuple(row[2:]) for row in rows if row[0]]
    ran_out = rows and rows[-1][1] and len(keys) < wanted
    return _Found(keys, tuple(rows[-1][2:]) if ran_out else None)


def _few_by_index(db: Reader, walk: _Walk, filters: Filters, most: int) -> list[int] | None:
    """All the ids that an indexed filter lets through, unless there are many."""
    name = next((name for name in ("batch", "tags", "about") if name in filters), None)
    if name is None:
        return None
    [where] = conditions({name: filters[name]}, walk.table)
    found = f"SELECT id FROM dbqueue.{walk.table} WHERE {where}"
    if name == "batch" and walk.table == "jobs":
        found = members(":states", "id")
    # A GIN index gathers every match before it gives the first, so only time can bound it.
    sql = f"""
        SET LOCAL enable_bitmapscan = {name != "batch"}; SET LOCAL statement_timeout = '30ms';
        SELECT ARRAY({found} LIMIT :most + 1)
    """
    try:
        states = list(filters.get("states", LIVE_STATES))
        ids: list[int] = db.value(sql, most=most, states=states, **parameters(filters))
    except QueryCanceled:
        return None
    return ids if len(ids) <= most else None


def _parsed(cursor: str, walk: _Walk) -> Key:
    try:
        parts = zip(walk.key, cursor.split("_"), strict=True)
        return tuple(_PARSERS.get(column, int)(part) for column, part in parts)
    except ValueError:
        raise WrongValue("That is no place in this list. Start from its first page.") from None
