"""The changes that a visitor can make. Each goes through the library."""

import time
from collections.abc import Collection
from urllib.parse import urlencode

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from dbqueue.errors import WrongValue
from dbqueue.store import workflows
from dbqueue.store.caller import connect
from dbqueue.store.reports import Reader
from dbqueue.web.inputs import Form, filters_in, number, optional_number, own_page, read_form
from dbqueue.web.rendering import render

JOBS_A_TRANSACTION = 1000
SECONDS_A_REQUEST = 2.0  # then the page reports, and asks for the rest


async def change(request: Request) -> Response:
    if request.app.state.read_only:
        raise HTTPException(403, "This dashboard is read-only.")
    changes = {"jobs": _jobs, "queue": _queue, "schedule": _schedule, "batch": _batch}
    act = changes.get(request.path_params["subject"])
    if act is None:
        raise HTTPException(404)
    form = await read_form(request)
    source = request.app.state.source

    def run() -> Response:
        try:
            with source.connection() as db:
                return act(request, db, form)
        finally:
            source.forget()

    return await run_in_threadpool(run)


def _jobs(request: Request, db: Reader, form: Form) -> Response:
    """The jobs that were ticked or, with `matching`, all that the filters match."""
    app, verb = request.app.state.source.app, _verb(form, ("retry", "cancel", "delete"))
    filters = filters_in(form)
    if "matching" not in form:
        filters["id"] = [number(id, "id") for id in form.getlist("id")]
    if not filters or filters.get("id") == []:
        raise WrongValue("No job is selected.")
    changed = optional_number(form, "changed") or 0
    deadline = time.monotonic() + SECONDS_A_REQUEST
    selection = app.jobs(db.open(), **filters)
    for ids in selection.id_pages(JOBS_A_TRANSACTION, optional_number(form, "after") or 0):
        with db.short_transaction() as connection:
            # With the filters again, since a job may have moved on.
            changed += getattr(app.jobs(connection, **filters | {"id": ids}), verb)()
        if time.monotonic() > deadline and len(ids) == JOBS_A_TRANSACTION:
            fields = {**form, "changed": changed, "after": ids[-1]}
            return render(
                request, "working", 202, fields=fields, back=own_page(form.get("back", ""))
            )
    return _done(form, verb, changed)


def _queue(request: Request, db: Reader, form: Form) -> Response:
    verb = _verb(form, ("pause", "resume"))
    with db.short_transaction() as connection:
        getattr(request.app.state.source.app, verb)(connection, form.get("queue", ""))
    return _done(form, verb)


def _schedule(request: Request, db: Reader, form: Form) -> Response:
    verb = _verb(form, ("run", "pause", "resume"))
    with db.short_transaction() as connection:
        schedules = request.app.state.source.app.schedules(connection)
        ref = getattr(schedules, verb)(form.get("name", ""))
    return _done(form, verb, ref.id if ref else 0)


def _batch(request: Request, db: Reader, form: Form) -> Response:
    """`Batch.cancel` in short transactions. The mark comes first, or it could yet succeed."""
    _verb(form, ("cancel",))
    id = number(form.get("batch", ""), "batch")
    with db.short_transaction() as connection, connect(connection, db.schema, "cancel") as caller:
        workflows.mark_batch_cancelled(caller, id)
    return _jobs(request, db, Form(form, matching="1"))


def _verb(form: Form, verbs: Collection[str]) -> str:
    if form.get("verb") not in verbs:
        raise WrongValue(f"verb must be one of {', '.join(verbs)}.")
    return form["verb"]


def _done(form: Form, verb: str, count: int = 0) -> Response:
    back = own_page(form.get("back", ""))
    notice = urlencode({"done": verb, "n": count})
    return RedirectResponse(f"../{back}{'&' if '?' in back else '?'}{notice}", 303)
