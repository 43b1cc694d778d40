"""The dashboard for hosts that do not speak ASGI."""

import io
import os
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from a2wsgi import ASGIMiddleware

from dbqueue.app import App
from dbqueue.web.guard import Authorize, checked_authorize, lets_in
from dbqueue.web.site import asgi

WSGIApp = Callable[[Any, Any], Iterable[bytes]]


def wsgi(app: App, *, authorize: Authorize, read_only: bool = False) -> WSGIApp:
    """The dashboard for Flask or any WSGI server, under any prefix.

    `authorize` gets Starlette's request. The WSGI environ is its `scope["wsgi_environ"]`.
    """
    dashboard: Any = asgi(app, authorize=authorize, read_only=read_only)

    @cache
    def bridge(_pid: int) -> WSGIApp:
        return ASGIMiddleware(dashboard)  # it starts a thread, which a fork would leave behind

    return lambda environ, start_response: bridge(os.getpid())(environ, start_response)


def django_view(
    app: App, *, authorize: Callable[[Any], Any], read_only: bool = False
) -> Callable[..., Any]:
    """For `re_path(r"^queue/(?P<path>.*)$", ...)`. `authorize` gets Django's own request."""
    from asgiref.sync import async_to_sync, iscoroutinefunction
    from django.core.exceptions import PermissionDenied  # type: ignore[import-untyped]
    from django.http import HttpResponse  # type: ignore[import-untyped]
    from django.views.decorators.csrf import csrf_exempt  # type: ignore[import-untyped]

    ask: Any = checked_authorize(authorize)
    ask = async_to_sync(ask) if iscoroutinefunction(ask) else ask
    dashboard = wsgi(app, authorize=lambda request: True, read_only=read_only)

    def view(request: Any, path: str) -> Any:
        if not lets_in(ask(request)):
            raise PermissionDenied
        response = HttpResponse()

        def start_response(status: str, headers: list[tuple[str, str]], _: object = None) -> None:
            response.status_code = int(status.split()[0])
            for name, value in headers:
                response[name] = value

        environ = {
            **request.META,
            "SCRIPT_NAME": "",
            "PATH_INFO": f"/{path}".encode().decode("latin-1"),
            "wsgi.input": io.BytesIO(request.body),
            "wsgi.url_scheme": request.scheme,
        }
        response.content = b"".join(dashboard(environ, start_response))
        return response

    exempt: Callable[..., Any] = csrf_exempt(view)  # the dashboard checks the origin itself
    return exempt
