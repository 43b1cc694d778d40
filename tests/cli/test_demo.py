"""`dbqueue demo` needs nothing, touches nothing, and leaves nothing."""

import re
import signal

import httpx
import psutil

from dbqueue.cli.demo import _ctrl_c
from tests.support import eventually


def test_the_demo_tells_its_story_and_touches_no_named_database(project, sql):
    project.write("dbqueue.toml", f'app = "missing"\ndatabase_url = "{project.url}"')
    named = dict.fromkeys(["DBQUEUE_DATABASE_URL", "DBQUEUE_DIRECT_URL"], project.url)
    sessions = "SELECT sessions FROM pg_stat_database WHERE datname = current_database()"
    done = project.run("demo", env=named | {"DBQUEUE_QUEUES": "other"}, timeout=90)
    assert done.returncode == 0, done.stdout + done.stderr
    for line in [
        "commit(): job 1 is ready on the queue 'high'",
        "rollback(): job 2 is gone",
        "receipt_sent=True",
        "Attempt 2 of charge_card returned 'charged 19.99'",
        "Ran 20,000 in",
    ]:
        assert line in done.stdout
    assert sql(sessions)[0][0] <= 1  # this query's own


def test_the_dashboard_is_served_until_ctrl_c_and_no_process_is_left(project):
    demo = project.start("demo", "--web")
    demo.wait_for("--log-level critical", timeout=90)
    link = re.search(r"http://127\.0\.0\.1\S+", demo.output)[0]
    with httpx.Client(follow_redirects=True, trust_env=False) as browser:
        login, token = link.split("#")
        browser.post(
            login, data={"secret": token}, headers={"Origin": login.removesuffix("/login")}
        )
        eventually(
            lambda: (
                "call_webhook" in browser.get(login.replace("login", "jobs?state=succeeded")).text
            )
        )
    family = psutil.Process(demo.pid).children(recursive=True)
    demo.signal_group(signal.SIGINT)
    assert demo.wait(30) == 0
    assert "KeyboardInterrupt" not in demo.output
    eventually(lambda: not any(p.is_running() and p.status() != "zombie" for p in family))


def test_a_ctrl_c_that_lands_in_a_finalizer_is_not_lost():
    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    with _ctrl_c() as pressed:
        assert not pressed()
        Garbage()
        assert pressed()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
