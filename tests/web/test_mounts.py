"""Mounted under a prefix in each framework, on a real server, behind the host's own login."""

import socket
import threading
from contextlib import contextmanager
from types import ModuleType

import django
import fastapi
import flask
import pytest
import uvicorn
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.test import override_settings
from django.urls import re_path
from playwright.sync_api import expect
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.serving import make_server

from dbqueue import web
from tests.web.rows import add_jobs


@contextmanager
def in_a_thread(run, stop):
    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop()
        thread.join()


@contextmanager
def on_asgi(host):
    server = uvicorn.Server(uvicorn.Config(host, log_config=None, lifespan="off"))
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        in_a_thread(lambda: server.run([listener]), lambda: setattr(server, "should_exit", True)),
    ):
        yield listener.getsockname()[1]


@contextmanager
def on_wsgi(host):
    server = make_server("127.0.0.1", 0, host, threaded=True)
    with in_a_thread(server.serve_forever, server.shutdown):
        yield server.port


def in_fastapi(app):
    async def is_staff(request):
        return "staff" in request.cookies

    host = fastapi.FastAPI()
    host.mount("/admin/queue", web.asgi(app, authorize=is_staff))
    return on_asgi(host)


def in_flask(app):
    host = flask.Flask("shop")

    def is_staff(request):
        with host.request_context(request.scope["wsgi_environ"]):
            return "staff" in flask.request.cookies

    dashboard = web.wsgi(app, authorize=is_staff)
    host.wsgi_app = DispatcherMiddleware(host.wsgi_app, {"/admin/queue": dashboard})
    return on_wsgi(host)


@contextmanager
def in_django(app, handler=WSGIHandler, serve=on_wsgi):
    if not settings.configured:
        settings.configure(SECRET_KEY="test", LOGGING_CONFIG=None, TIME_ZONE=None)
        django.setup()
    urls = ModuleType("urls")
    view = web.django_view(app, authorize=lambda request: "staff" in request.COOKIES)
    urls.urlpatterns = [re_path(r"^admin/queue/(?P<path>.*)$", view)]
    middleware = ["common.CommonMiddleware", "csrf.CsrfViewMiddleware"]
    middleware = [f"django.middleware.{name}" for name in middleware]
    with (
        override_settings(ROOT_URLCONF=urls, MIDDLEWARE=middleware, ALLOWED_HOSTS=["127.0.0.1"]),
        serve(handler()) as port,
    ):
        yield port


def in_async_django(app):
    return in_django(app, ASGIHandler, on_asgi)


@pytest.mark.parametrize("hosted", [in_fastapi, in_flask, in_django, in_async_django])
def test_it_works_under_a_prefix(hosted, app, sql, tab):
    [id] = add_jobs(sql, 1, "failed")
    with hosted(app) as port:
        root = f"http://127.0.0.1:{port}/admin/queue"
        assert tab.request.get(root + "/").status == 403
        tab.context.add_cookies([{"name": "staff", "value": "yes", "url": root}])
        tab.goto(root)
        expect(tab.locator("#tiles")).to_have_css("display", "grid")
        tab.locator("#sections").get_by_text("Failures").click()
        tab.get_by_role("link", name="it broke").click()
        tab.wait_for_url(f"{root}/jobs/{id}")
        tab.get_by_role("button", name="Retry").click()
        expect(tab.locator("h1 .state")).to_have_text("ready")
        assert sql("SELECT state FROM dbqueue.jobs") == [("ready",)]
        tab.goto("about:blank")
