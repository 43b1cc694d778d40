"""The dashboard in a real Chromium."""

from playwright.sync_api import expect

import dbqueue
from dbqueue.store.selections import FINISHED_STATES, LIVE_STATES
from dbqueue.web import actions
from tests.web.rows import add_jobs, add_worker

MARKUP = "<img src=x class=injected>\"'`{{7*7}}&amp;" + "long" * 40
STATES = "SELECT state, count(*) FROM dbqueue.jobs GROUP BY state ORDER BY state"


def press(where, name):
    where.get_by_role("button", name=name, exact=True).click()


def test_the_link_logs_in_and_its_token_leaves_the_address(visit, tab):
    expect(tab.locator("#verdict")).to_contain_text("No worker is running")
    assert "#" not in tab.url
    press(tab, "Log out")
    tab.get_by_label("Token").fill("wrong")
    press(tab, "Log in")
    expect(tab.get_by_role("status")).to_contain_text("That is not the token")


def test_markup_stays_text_and_every_page_fits_a_phone(app, engine, sql, visit, tab):
    add_worker(sql, host=MARKUP)
    sql("INSERT INTO dbqueue.batches (name, total) VALUES (%s, 8)", [MARKUP])
    app.schedules(engine).add(MARKUP, "@daily", dbqueue.Call(MARKUP, {"text": MARKUP}))
    marked = dict.fromkeys(["name", "queue", "error", "message"], MARKUP)
    marked |= {"args": '{"a": "<img class=injected>"}', "tags": [MARKUP], "batch_id": 1}
    states = LIVE_STATES + FINISHED_STATES
    ids = [id for state in states for id in add_jobs(sql, 1, state, worker_id=1, **marked)]
    sql("INSERT INTO dbqueue.progress VALUES (%s, 1, 2, %s)", [ids[3], MARKUP])
    sql("INSERT INTO dbqueue.dependencies VALUES (%s, 0, %s)", [ids[2], ids[4]])
    pages = ["failures", "workers", "schedules", "batches", "jobs", "jobs?batch=1", ""]
    for page in pages + [f"jobs/{id}" for id in ids]:
        assert visit(page).status == 200
        expect(tab.locator("main")).to_contain_text(MARKUP)
        assert tab.locator(".injected, [style], script:not([src])").count() == 0
        for width in (360, 1000):
            tab.set_viewport_size({"width": width, "height": 700})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width, page


def test_the_verdict_follows_the_queue_without_a_reload(sql, visit, tab):
    add_worker(sql)
    add_jobs(sql, 2, "ready", queue="mail")
    verdict = tab.locator("#verdict")
    expect(verdict).to_contain_text("All is well")
    tab.get_by_role("button", name="Pause", exact=True).focus()
    tab.keyboard.press("Enter")
    expect(verdict).to_contain_text("The queue “mail” is paused, and 2 jobs are due.")
    tab.keyboard.press("Enter")  # the focus has stayed, on what is now Resume
    expect(verdict).to_contain_text("All is well")
    sql("ALTER SCHEMA dbqueue RENAME TO away")
    expect(tab.locator("main")).to_contain_text("tables are missing")
    sql("ALTER SCHEMA away RENAME TO dbqueue")
    expect(verdict).to_contain_text("All is well")


def test_an_update_keeps_ticks_typing_focus_and_scroll(sql, visit, tab):
    ids = add_jobs(sql, 40, "failed")
    visit("jobs?state=failed")
    tick, typing = tab.get_by_label(f"Select job {ids[5]}", exact=True), tab.get_by_label("Tag")
    tick.check()
    typing.fill("half typ")
    tab.evaluate("scrollTo(0, 500)")
    place = tick.bounding_box()
    [new] = add_jobs(sql, 1, "failed")
    expect(tab.locator("#sections .badge")).to_have_text("41")
    expect(typing).to_have_value("half typ")
    expect(typing).to_be_focused()
    assert tick.is_checked() and tick.bounding_box() == place

    press(tab, "Retry")
    expect(tab.get_by_role("status")).to_have_text("Queued 1 job to run now.")
    expect(tab.locator(f"#job-{new}")).to_be_visible()
    assert sql("SELECT id FROM dbqueue.jobs WHERE state = 'ready'") == [(ids[5],)]


def test_a_large_group_is_deleted_in_steps_after_a_confirmation(sql, visit, tab, monkeypatch):
    monkeypatch.setattr(actions, "JOBS_A_TRANSACTION", 10)
    monkeypatch.setattr(actions, "SECONDS_A_REQUEST", 0)
    add_jobs(sql, 35, "failed", name=" shop.ping ")
    visit("failures")
    press(tab, "Delete all")
    press(tab, "Go back")
    expect(tab.get_by_role("dialog")).to_be_hidden()
    assert sql(STATES) == [("failed", 35)]
    press(tab, "Delete all")
    press(tab, "Confirm")
    expect(tab.get_by_role("status")).to_have_text("Deleted 35 jobs.")
    expect(tab.locator("main")).to_contain_text("No failed jobs")


def test_a_schedule_runs_now_and_a_batch_is_cancelled(app, engine, sql, visit, tab):
    app.schedules(engine).add("nightly", "@daily", dbqueue.Call("shop.ping", {}))
    app.batch(engine, [dbqueue.Call("shop.ping", {})] * 3)
    visit("schedules")
    press(tab, "Run now")
    expect(tab.get_by_role("status")).to_contain_text("Enqueued job")
    tab.keyboard.type("gb")
    expect(tab.locator("#batches")).to_contain_text("0 of 3 finished")
    press(tab, "Cancel")
    press(tab, "Confirm")
    expect(tab.locator("#batches .state")).to_have_text("cancelled")
    assert sql(STATES) == [("ready", 1)]


def test_the_pages_of_a_list_follow_each_other(sql, visit, tab):
    ids = add_jobs(sql, 51, "scheduled")
    visit("jobs?state=scheduled")
    tab.get_by_role("link", name="Next page").click()
    expect(tab.locator("tbody .id")).to_have_text([str(ids[-1])])
    tab.wait_for_load_state()
    tab.keyboard.type(f"/{ids[0]}\n")
    expect(tab.locator("#why")).to_contain_text("It is due in 1 d")
    press(tab, "Delete")
    press(tab, "Confirm")
    expect(tab.get_by_role("status")).to_have_text("Deleted 1 job.")
    tab.wait_for_url("**/jobs")
