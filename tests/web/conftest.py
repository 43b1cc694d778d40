import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.testclient import TestClient

from dbqueue import web
from dbqueue.web.server import serving

expect.set_options(timeout=20_000)


@pytest.fixture
def client(app):
    """A visitor who is let in, on the dashboard's own origin."""
    dashboard = web.asgi(app, authorize=lambda request: True)
    with TestClient(dashboard, headers={"sec-fetch-site": "same-origin"}) as client:
        yield client


# For a module, not the session: Playwright keeps an event loop running in this thread.
@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if program is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def tab(browser):
    """A script's error or a breach of the content security policy fails the test."""
    complaints = []
    with browser.new_context() as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: complaints.append(error))
        tab.on("console", lambda line: "Security Policy" in line.text and complaints.append(line))
        yield tab
    assert complaints == []


@pytest.fixture
def visit(app, tab):
    """visit(path) opens a page of `dbqueue web`, logged in by its link."""
    with serving(app, port=0) as link:
        root = link.partition("login")[0]
        tab.goto(link)
        tab.wait_for_url(root)
        yield lambda path="": tab.goto(root + path)
        tab.goto("about:blank")
