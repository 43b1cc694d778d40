"""The pages. Each reads its reports and hands them to the template of its name."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from dbqueue import diagnosis
from dbqueue.errors import WrongValue
from dbqueue.records import JobRecord
from dbqueue.schedules import Schedule
from dbqueue.store import reports, selections
from dbqueue.store.reports import Count, Reader
from dbqueue.store.schedules import read_schedules
from dbqueue.text import checked_name
from dbqueue.web.charts import SPANS, charts, last_minute
from dbqueue.web.inputs import FILTERS, as_meant, filters_in, number, optional_number
from dbqueue.web.rendering import render
from dbqueue.web.source import Source

BATCHES_A_PAGE = 25
SCHEDULES_A_PAGE = 100


def overview(request: Request) -> Response:
    source, query = _source(request), request.query_params
    span = SPANS.get(query.get("span", "1h").strip().lower())
    if span is None:
        raise WrongValue(f"span must be one of {', '.join(SPANS)}.")
    queue = checked_name(query["queue"], "queue") if query.get("queue") else None
    queues = source.shared(reports.queues)
    workers = source.shared(reports.workers, 0)
    failed = source.shared(reports.state_counts)["failed"]
    minutes = source.shared(reports.throughput, *SPANS["1h"], None)
    return _page(
        request,
        "overview",
        problems=diagnosis.problems(queues, workers, failed, minutes),
        queues=queues,
        workers=workers,
        due=sum((queue.due for queue in queues), Count(0)),
        oldest=max((queue.oldest_age or 0 for queue in queues), default=0),
        last_minute=last_minute(minutes, source.shared(Reader.now)),
        spans=SPANS,
        span=span,
        queue=queue,
        charts=charts(source.shared(reports.throughput, *span, queue), span),
    )


def jobs(request: Request) -> Response:
    source, query = _source(request), request.query_params
    if id := optional_number(query, "id"):
        return RedirectResponse(f"jobs/{id}", 303)
    known = {"name": source.shared(reports.job_names), "queue": source.shared(reports.queue_names)}
    typed = {name: query.get(name, "") for name in FILTERS}
    if "exact" not in query:  # our own links spell a name as it is stored
        typed = {name: as_meant(text, known.get(name, ())) for name, text in typed.items()}
    filters = filters_in(typed)
    with source.connection() as db:
        checked = source.app.jobs(db.open(), **filters).filters
    if "state" in filters:
        [filters["state"]] = checked["states"]
    return _page(
        request,
        "jobs",
        page=source.shared(reports.job_page, checked, query.get("cursor")),
        filters=filters,
        known=known,
        batch=source.shared(reports.batch, filters["batch"]) if "batch" in filters else None,
    )


def job(request: Request) -> Response:
    source, id = _source(request), number(request.path_params["id"], "A job's id")
    with source.connection() as db:
        rows = selections.read_jobs(db, [id])
        if not rows:
            raise HTTPException(404, f"There is no job {id}. It may have been deleted or pruned.")
        facts = {
            "job": JobRecord.from_row(source.app, rows[0]),
            "reasons": diagnosis.why_waiting(db, id),
            "parents": reports.parents(db, id),
            "children": reports.children(db, id),
            "most_relatives": reports.MOST_RELATIVES,
        }
    workers = {worker.id: worker for worker in source.shared(reports.workers, 0)}
    return _page(request, "job", workers=workers, **facts)


def failures(request: Request) -> Response:
    before = optional_number(request.query_params, "before")
    return _page(request, "failures", failures=_source(request).shared(reports.failures, before))


def workers(request: Request) -> Response:
    found = _source(request).shared(reports.workers)
    return _page(request, "workers", workers=found, long_silence=diagnosis.LONG_SILENCE)


def schedules(request: Request) -> Response:
    after = request.query_params.get("after", "")
    rows = [row for row in _source(request).shared(read_schedules) if row[0] > after]
    shown = [Schedule(*row) for row in rows[:SCHEDULES_A_PAGE]]
    return _page(request, "schedules", schedules=shown, more=len(rows) > len(shown))


def batches(request: Request) -> Response:
    before = optional_number(request.query_params, "before")
    found = _source(request).shared(reports.batches, before, BATCHES_A_PAGE + 1)
    more = len(found) > BATCHES_A_PAGE
    return _page(request, "batches", batches=found[:BATCHES_A_PAGE], more=more)


def _source(request: Request) -> Source:
    source: Source = request.app.state.source
    return source


def _page(request: Request, template: str, **facts: Any) -> Response:
    source = _source(request)
    facts["counts"] = source.shared(reports.state_counts)
    with source.connection() as db:
        facts["now"] = db.now()
    return render(request, template, 200, **facts)
