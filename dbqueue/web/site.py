"""The dashboard's addresses, and what a visitor sees when something goes wrong."""

from collections.abc import Sequence
from pathlib import Path

import psycopg
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from dbqueue.app import App
from dbqueue.errors import Error, SetupError, WrongType
from dbqueue.web import actions, pages
from dbqueue.web.guard import Authorize, Guard
from dbqueue.web.rendering import compile_templates, render
from dbqueue.web.source import Source


def asgi(app: App, *, authorize: Authorize, read_only: bool = False) -> ASGIApp:
    """The dashboard for FastAPI, Starlette or any ASGI server, under any prefix.

    `authorize` gets Starlette's request, may be async, and returns True to let it in.
    """
    return Guard(site(app, read_only), authorize)


def site(app: App, read_only: bool, extra: Sequence[BaseRoute] = ()) -> Starlette:
    """Open to all: never serve it without a Guard."""
    if not isinstance(app, App):
        raise WrongType(f"The dashboard takes a dbqueue.App first, not {type(app).__name__}.")
    compile_templates()
    routes = [
        *extra,
        Route("/", pages.overview),
        Route("/jobs", pages.jobs),
        Route("/jobs/{id}", pages.job),
        Route("/failures", pages.failures),
        Route("/workers", pages.workers),
        Route("/schedules", pages.schedules),
        Route("/batches", pages.batches),
        Route("/change/{subject}", actions.change, methods=["POST"]),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    handlers = dict.fromkeys([HTTPException, Error, psycopg.Error], _trouble)
    site = Starlette(routes=routes, exception_handlers=handlers)
    site.router.redirect_slashes = False  # it would name the host, which a proxy may hide
    site.state.source = Source(app)
    site.state.read_only = read_only
    site.state.has_login = bool(extra)
    return site


def _trouble(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            status, message = error.status_code, error.detail
        case Error():
            status, message = 503 if isinstance(error, SetupError) else 400, str(error)
        case psycopg.errors.UndefinedTable() | psycopg.errors.InvalidSchemaName():
            status, message = 503, "dbqueue's tables are missing. Run `dbqueue migrate`."
        case psycopg.errors.QueryCanceled():
            status, message = 503, "The database took too long to answer. Try `dbqueue doctor`."
        case psycopg.errors.LockNotAvailable():
            status, message = 409, "Another transaction holds a lock on this. Try again shortly."
        case _:
            said = str(error).partition("\n")[0]
            status = 400 if isinstance(error, psycopg.DataError) else 503
            message = f"The database did not answer as expected: {said}"
    return render(request, "trouble", status, message=message)
