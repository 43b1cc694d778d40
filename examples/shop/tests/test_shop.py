"""No worker runs here: `drain` runs the jobs inside each test's transaction."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import httpx
import pytest
from fastapi.testclient import TestClient
from shop import digest, members, web, webhooks
from shop.jobs import app
from shop.models import Base, Email, Product
from sqlalchemy import select

from dbqueue.testing import drain, enqueued


@pytest.fixture
def session(dbqueue_session):
    Base.metadata.create_all(dbqueue_session.connection())
    return dbqueue_session


@pytest.fixture
def client(session, monkeypatch, tmp_path):
    monkeypatch.setenv("SHOP_STAFF_PASSWORD", "secret")
    monkeypatch.setenv("SHOP_UPLOADS", str(tmp_path))
    monkeypatch.setitem(web.api.dependency_overrides, web.transaction, lambda: session)
    return TestClient(web.api)


@pytest.fixture
def user(client):
    return client.post("/users", json={"email": "a@shop.example"}).json()


def order(client, user):
    account = client.post("/accounts", json={"name": "Seller"}).json()
    body = {"user_id": user, "account_id": account, "total": "9.90"}
    return client.post("/orders", json=body).json()


def answer_webhooks(monkeypatch, status):
    requests = []
    transport = httpx.MockTransport(lambda sent: requests.append(sent) or httpx.Response(status))
    seller = httpx.AsyncClient(transport=transport, base_url="http://seller.example")
    monkeypatch.setattr(webhooks, "client", lambda: seller)
    return requests


def emails(session):
    return session.scalars(select(Email.text).order_by(Email.id)).all()


def run_import(client, session, content):
    id = client.post("/imports", content=content, auth=("", "secret")).json()
    drain(app, session)
    return client.get(f"/imports/{id}", auth=("", "secret")).json()


def test_a_new_user_is_welcomed_now_and_reminded_in_a_year(session, user):
    drain(app, session)
    assert emails(session) == ["Welcome to the shop."]
    drain(app, session, until=timedelta(days=366))
    assert emails(session)[1:] == ["It has been a year."]


def test_an_order_moves_the_reminder(session, client, user):
    app.jobs(session, name=members.remind).reschedule(datetime.now(UTC) + timedelta(days=1))
    order(client, user)
    [reminder] = enqueued(app, session, members.remind)
    assert reminder.run_at > datetime.now(UTC) + timedelta(days=364)


def test_opting_out_cancels_only_that_users_reminder(session, client, user):
    other = members.sign_up(session, "b@shop.example")
    client.delete(f"/users/{user}/reminder")
    assert [job.args["user"] for job in enqueued(app, session, members.remind)] == [other]


@pytest.mark.parametrize(("status", "state"), [(200, "succeeded"), (410, "discarded")])
def test_the_seller_hears_of_an_order(session, client, user, monkeypatch, status, state):
    requests = answer_webhooks(monkeypatch, status)
    id = order(client, user)
    drain(app, session)
    assert [request.content for request in requests] == [b'{"order_id":%d,"total":"9.90"}' % id]
    assert app.jobs(session, name=webhooks.announce, state=state).count() == 1


def test_a_refused_webhook_is_sent_again_later(session, client, user, monkeypatch):
    answer_webhooks(monkeypatch, 503)
    order(client, user)
    with pytest.raises(httpx.HTTPStatusError):
        drain(app, session)
    assert [job.state for job in enqueued(app, session, webhooks.announce)] == ["scheduled"]


def test_an_import_reads_a_file_as_spreadsheets_save_it(session, client):
    content = '\ufeffSKU, Name ,Price\r\nA1,"Tea, green", 4.50\r\n\r\n'.encode()
    shown = run_import(client, session, content)
    assert shown["state"] == "succeeded"
    assert shown["progress"]["done"] == shown["progress"]["total"] == len(content)
    product = session.scalars(select(Product)).one()
    assert (product.sku, product.name, product.price) == ("A1", "Tea, green", Decimal("4.50"))


def test_an_import_names_the_line_that_is_wrong(session, client):
    shown = run_import(client, session, b"sku,name,price\nA1,Tea,1\nA2,Cup,free\n")
    assert shown["state"] == "discarded"
    assert shown["errors"] == ["The price in line 3 is no number."]


def test_the_digest_reports_after_every_user_has_one(session, client, user, monkeypatch):
    answer_webhooks(monkeypatch, 200)
    order(client, user)
    members.sign_up(session, "b@shop.example")
    digest.send_digests.enqueue(session)
    drain(app, session)
    assert emails(session)[-3:] == [
        "Your orders of the last day: 1.",
        "Your orders of the last day: 0.",
        "Digests: 2 done, 0 failed.",
    ]


def test_imports_and_the_dashboard_are_for_staff(client):
    assert client.post("/imports", content=b"", auth=("", "wrong")).status_code == 401
    assert client.get("/jobs/").status_code == 403
