"""What every request passes first: who may come in, and from where a change may come."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TypeAlias
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dbqueue.errors import WrongType

Verdict: TypeAlias = bool | Response | None
Authorize: TypeAlias = Callable[[Request], Verdict | Awaitable[Verdict]]

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
}


class Guard:
    def __init__(self, site: ASGIApp, authorize: Authorize) -> None:
        self._site = site
        self._authorize = checked_authorize(authorize)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # a lifespan, or a websocket, for which there is no route
            return await self._site(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                # Only static files have an ETag. No cache may keep a page.
                headers["cache-control"] = "private, no-cache" if "etag" in headers else "no-store"
            await send(message)

        request = Request(scope)
        answer = await self._refusal(request) or _added_slash(request) or self._site
        await answer(scope, receive, send_with_headers)

    async def _refusal(self, request: Request) -> Response | None:
        try:
            verdict = await run_in_threadpool(self._authorize, request)
            if inspect.isawaitable(verdict):
                verdict = await verdict
        except HTTPException as error:
            return PlainTextResponse(str(error.detail), error.status_code, error.headers)
        if isinstance(verdict, Response):
            return verdict
        if not lets_in(verdict):
            return PlainTextResponse("You may not use this dashboard.", 403)
        if request.method in ("GET", "HEAD"):
            return None
        if not _from_own_page(request.headers):
            return PlainTextResponse("Changes must come from the dashboard's own pages.", 403)
        return None


def checked_authorize(authorize: Authorize) -> Authorize:
    if not callable(authorize):
        raise WrongType("authorize must be a function of the request that says who may come in.")
    return authorize


def lets_in(verdict: object) -> bool:
    # Much that means "no" is truthy: another framework's redirect, or a method left uncalled.
    if verdict and verdict is not True:
        raise WrongType(f"authorize must return True or False, not {type(verdict).__name__}.")
    return verdict is True


def own_path(request: Request) -> str:
    """The path below the prefix that the dashboard is mounted at."""
    path: str = request.scope["path"]
    prefix = request.scope.get("root_path", "")
    return path.removeprefix(prefix) if f"{path}/".startswith(f"{prefix}/") else path


def _from_own_page(headers: Headers) -> bool:
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    # Browsers leave that header out over plain HTTP. Behind a proxy that rewrites Host, Origin
    # proves nothing either, so our script adds a header, which another origin's form cannot.
    origin = headers.get("origin", "").partition("://")[2]
    return "x-dbqueue" in headers or (bool(origin) and origin == headers.get("host"))


def _added_slash(request: Request) -> Response | None:
    """Links are relative, so the overview's address has to end with a slash."""
    if own_path(request):
        return None
    return RedirectResponse(f"./{quote(request.scope['path'].rpartition('/')[2])}/")
