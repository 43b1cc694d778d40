"""What the pages show and change, through HTTP."""

import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from starlette.testclient import TestClient

import dbqueue
from dbqueue import migrate, web
from dbqueue.web import actions, source
from tests.web.rows import add_jobs, add_worker

STATES = "SELECT state, count(*) FROM dbqueue.jobs GROUP BY state ORDER BY state"


def listed(answer):
    return [int(id) for id in re.findall(r'<tr id="job-(\d+)"', answer.text)]


def anyone_at(app):
    return TestClient(web.asgi(app, authorize=lambda request: True))


def test_a_job_s_page_shows_its_attempts_result_and_children(app, engine, work, client):
    @app.job(retry=dbqueue.Retry(attempts=2, wait=0))
    def flaky(word: str) -> str:
        if dbqueue.current().attempt == 1:
            raise OSError("disk full")
        return word.upper()

    parent = flaky.enqueue(engine, "needle")
    child = flaky.set(after=[parent], wait=3600).enqueue(engine, "later")
    work(app)
    page = client.get(f"/jobs/{parent.id}").text
    for shown in ("needle", "NEEDLE", "Traceback", "disk full", f'/jobs/{child.id}"'):
        assert shown in page
    assert "Why it is waiting" in client.get(f"/jobs/{child.id}").text


def test_filters_work_as_people_type_them(client, sql):
    add_worker(sql, names=["shop.send_receipt", "shop.ping"])
    add_jobs(sql, 1, "cancelled")
    ids = add_jobs(sql, 1, "cancelled", name="shop.send_receipt", batch_id=1200)
    typed = {"state": " Canceled", "name": " Send_Receipt ", "batch": "#1,200", "queue": " "}
    assert listed(client.get("/jobs", params=typed)) == ids
    assert client.get("/jobs", params={"id": f" #{ids[0]}"}).url.path == f"/jobs/{ids[0]}"


@pytest.mark.parametrize(
    ("path", "status", "said"),
    [
        ("/jobs?state=faild", 400, "Did you mean"),
        ("/jobs?name=%00", 400, "valid text"),
        ("/?queue=%00", 400, "valid text"),
        ("/jobs?cursor=x", 400, "first page"),
        ("/jobs?state=scheduled&cursor=%00_1", 400, "first page"),
        ("/jobs/" + "9" * 5000, 400, "whole number"),
        ("/batches?before=-1", 400, "whole number"),
        ("/?span=year", 400, "15m"),
        ("/jobs/12", 404, "There is no job 12"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_address_gets_a_sentence(client, path, status, said):
    answer = client.get(path)
    assert (answer.status_code, said in answer.text) == (status, True)


def test_a_hand_written_row_breaks_no_page(client, sql):
    odd = ['{"a": "\\u0000 \\ud800"}', '{"a": %s}' % ("9" * 5000), '{"a": "%s"}' % ("x" * 10**6)]
    ids = [id for args in odd for id in add_jobs(sql, 1, "ready", args=args)]
    sql("UPDATE dbqueue.jobs SET run_at = '0002-01-01Z'")
    for path in ("/", "/jobs", *(f"/jobs/{id}" for id in ids)):
        answer = client.get(path)
        assert (answer.status_code, len(answer.text) < 300_000) == (200, True)


def test_a_group_s_change_touches_that_group_alone(client, sql):
    add_jobs(sql, 3, "failed", error="OSError")
    add_jobs(sql, 1, "failed", error="KeyError")
    add_jobs(sql, 1, "failed", error="OSError", name="other")
    add_jobs(sql, 1, "scheduled", error="OSError")
    group = {"state": "failed", "name": "shop.ping", "error": "OSError", "matching": 1}
    answer = client.post("/change/jobs", data=group | {"verb": "delete"})
    assert "Deleted 3 jobs." in answer.text
    assert sql(STATES) == [("failed", 2), ("scheduled", 1)]


@pytest.mark.parametrize("form", [{}, {"matching": 1}, {"state": "failed"}])
def test_a_change_with_nothing_selected_is_refused(client, sql, form):
    add_jobs(sql, 1, "failed")
    assert client.post("/change/jobs", data=form | {"verb": "delete"}).status_code == 400
    assert sql(STATES) == [("failed", 1)]


def test_a_ticked_job_that_has_moved_on_is_left_alone(client, sql):
    ids = add_jobs(sql, 1, "failed") + add_jobs(sql, 1, "running")
    client.post("/change/jobs", data={"verb": "delete", "state": "failed", "id": ids})
    assert sql(STATES) == [("running", 1)]


def test_a_large_change_keeps_what_it_did_before_a_lock_stopped_it(client, sql, url, monkeypatch):
    monkeypatch.setattr(actions, "JOBS_A_TRANSACTION", 2)
    ids = add_jobs(sql, 4, "failed")
    with psycopg.connect(url) as other:
        other.execute("SELECT FROM dbqueue.jobs WHERE id = %s FOR UPDATE", [ids[-1]])
        answer = client.post("/change/jobs", data={"verb": "retry", "id": ids})
    assert answer.status_code == 409
    assert sql(STATES) == [("failed", 2), ("ready", 2)]


def test_an_oversized_form_is_refused(client):
    assert client.post("/change/jobs", content=b"x" * 100_000).status_code == 413


def test_visitors_who_ask_together_share_one_read(app, monkeypatch):
    monkeypatch.setattr(source, "LONGEST_KEEP", 600)
    monkeypatch.setattr(source, "SHORTEST_KEEP", 600)
    shared = source.Source(app)

    def slow(db):
        return db.value("SELECT clock_timestamp() FROM pg_sleep(0.05)")

    with ThreadPoolExecutor(10) as visitors:
        [answer] = set(visitors.map(shared.shared, [slow] * 20))
    shared.forget()
    assert shared.shared(slow) > answer


def test_pages_go_on_after_their_connections_were_ended(client, sql):
    client.get("/")
    assert sql("""SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
                  WHERE application_name = 'dbqueue web' AND datname = current_database()""")
    assert client.get("/failures").status_code == 200


def test_a_missing_schema_names_the_fix_and_another_schema_works(empty_url):
    client = anyone_at(dbqueue.App(empty_url, schema="work"))
    answer = client.get("/")
    assert (answer.status_code, "dbqueue migrate" in answer.text) == (503, True)
    migrate.apply(empty_url, schema="work")
    for path in ("/", "/jobs", "/failures", "/workers", "/schedules", "/batches"):
        assert client.get(path).status_code == 200


def test_it_works_through_a_transaction_pooler_and_leaves_no_setting(pooled_url):
    migrate.apply(pooled_url)
    client = anyone_at(dbqueue.App(pooled_url))

    def look_and_change(number):
        pause = {"verb": "pause", "queue": f"q{number}", "back": "jobs?tag=a"}
        return client.post("/change/queue", data=pause, headers={"x-dbqueue": "1"}).status_code

    with ThreadPoolExecutor(4) as visitors:
        assert set(visitors.map(look_and_change, range(30))) == {200}
    assert client.get("/").text.count(">Resume<") == 30
    with psycopg.connect(pooled_url) as other:
        left = "SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val"
        assert {name for (name,) in other.execute(left)} <= {"application_name"}


def test_an_unreachable_database_is_said_without_its_password(tmp_path):
    answer = anyone_at(dbqueue.App(f"postgresql://me:hunter2@/shop?host={tmp_path}")).get("/")
    assert answer.status_code == 503
    assert "did not answer" in answer.text and "hunter2" not in answer.text
