"""The dashboard is closed by default, and changes come only from its own pages."""

import pytest
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse
from starlette.testclient import TestClient

from dbqueue import web
from tests.web.rows import add_jobs

PAUSE = {"verb": "pause", "queue": "mail"}
PAUSED = "SELECT queue FROM dbqueue.paused_queues"


def visitor(app, authorize=lambda request: True, **options):
    return TestClient(web.asgi(app, authorize=authorize, **options), follow_redirects=False)


async def refuse(request):
    return False


@pytest.mark.parametrize(
    "authorize", [lambda _: False, lambda _: None, refuse, lambda r: refuse(r)]
)
def test_a_refused_visitor_sees_and_changes_nothing(app, sql, authorize):
    client = visitor(app, authorize)
    for path in ("/", "/jobs", "/jobs/1", "/static/base.css", "/nowhere"):
        assert client.get(path).status_code == 403
    assert client.post("/change/queue", data=PAUSE, headers={"x-dbqueue": "1"}).status_code == 403
    assert sql(PAUSED) == []


def test_authorize_is_required_and_only_true_lets_in(app):
    with pytest.raises(TypeError, match="authorize"):
        web.asgi(app)
    with pytest.raises(TypeError, match="authorize must be a function"):
        web.wsgi(app, authorize=None)
    with pytest.raises(TypeError, match="True or False, not method"):
        visitor(app, lambda request: request.is_disconnected).get("/")


def test_authorize_may_answer_in_the_dashboard_s_place(app):
    def challenge(request):
        raise HTTPException(401, headers={"www-authenticate": "Basic"})

    assert visitor(app, challenge).get("/").headers["www-authenticate"] == "Basic"
    assert visitor(app, lambda _: RedirectResponse("/in")).get("/").headers["location"] == "/in"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://testserver:81"}, 403),
        ({"sec-fetch-site": "cross-site", "x-dbqueue": "1"}, 403),
        ({"sec-fetch-site": "same-site", "origin": "http://testserver"}, 403),
        ({"origin": "http://testserver"}, 303),
        # Behind a proxy that rewrites Host: over HTTPS, and over plain HTTP.
        ({"origin": "https://shop.test", "sec-fetch-site": "same-origin"}, 303),
        ({"origin": "http://shop.test", "x-dbqueue": "1"}, 303),
    ],
)
def test_a_change_must_come_from_the_same_origin(app, sql, headers, status):
    assert visitor(app).post("/change/queue", data=PAUSE, headers=headers).status_code == status
    assert bool(sql(PAUSED)) == (status == 303)


def test_a_get_changes_nothing(client, sql):
    assert client.get("/change/queue", params=PAUSE).status_code == 405
    assert sql(PAUSED) == []


def test_read_only_offers_and_accepts_no_change(app, sql):
    [id] = add_jobs(sql, 1, "failed")
    add_jobs(sql, 1, "ready")
    client = visitor(app, read_only=True)
    for path in ("/", "/jobs?state=failed", f"/jobs/{id}", "/failures"):
        page = client.get(path).text
        assert "Read-only" in page and 'method="post"' not in page
    assert client.post("/change/queue", data=PAUSE, headers={"x-dbqueue": "1"}).status_code == 403
    assert sql(PAUSED) == []


def test_every_answer_has_the_strict_policy_and_no_page_is_cached(client):
    for path in ("/", "/nowhere", "/static/dashboard.js"):
        policy = client.get(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
    assert client.get("/").headers["cache-control"] == "no-store"


@pytest.mark.parametrize("back", ["//shop.test", "https://shop.test", "../..", "jobs?\r\nx: y"])
def test_a_change_returns_only_to_the_dashboard(client, back):
    answer = client.post("/change/queue", data=PAUSE | {"back": back}, follow_redirects=False)
    assert answer.headers["location"] == "../?done=pause&n=0"
