import json
import signal

import pytest

from dbqueue import migrate
from tests.support import eventually


def test_status_gives_a_verdict_the_counts_the_queues_and_the_workers(cli, add, add_worker):
    add(3), add(state="scheduled"), add_worker("default")
    healthy = cli("status").out
    assert healthy.startswith("ok") and "web-1:7" in healthy

    add(2, queue="mail"), add(state="failed")
    status = cli("status", "--json").json
    assert status["health"] == "critical"
    assert status["problems"][0]["queue"] == "mail"
    assert [status["jobs"][state] for state in ("ready", "scheduled", "failed")] == [5, 1, 1]
    found = [(queue["name"], queue["due"], queue["workers"]) for queue in status["queues"]]
    assert found == [("default", 3, 1), ("mail", 2, 0)]


def test_a_watch_follows_changes_outlives_its_connection_and_ends_on_ctrl_c(project, add, sql):
    watch = project.start("status", "--watch", "--json")
    watch.wait_for('"ready":0')
    sql("""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
           WHERE application_name = 'dbqueue command' AND datname = current_database()""")
    add(4)
    eventually(lambda: '"ready":4' in watch.output)
    watch.send_signal(signal.SIGINT)
    assert watch.wait(30) == 0
    assert "unknown" in [json.loads(line)["health"] for line in watch.output.splitlines()]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_watch_redraws_a_terminal_and_appends_to_a_pipe(project, add, is_terminal):
    screen = {"FORCE_COLOR": "1" if is_terminal else None, "TERM": "xterm", "COLUMNS": "120"}
    watch = project.start("status", "--watch", env=screen)
    watch.wait_for("No worker is running")
    add(4)
    watch.wait_for("4 jobs are due")
    watch.send_signal(signal.SIGINT)
    assert watch.wait(30) == 0
    erase_line, show_cursor = "\x1b[2K", "\x1b[?25h"
    assert (erase_line in watch.output, show_cursor in watch.output) == (is_terminal, is_terminal)


def test_queues_pause_and_resume_and_a_typo_gets_a_hint(cli, add):
    add(queue="mail")
    assert cli("queues", "pause", " mail ").out == "The queue 'mail' is paused.\n"
    assert [queue["paused"] for queue in cli("queues", "list", "--json").json] == [True]
    assert "was not paused. Did you mean 'mail'?" in cli("queues", "resume", "mial").out
    assert "is resumed" in cli("queues", "resume", "mail").out
    assert [queue["paused"] for queue in cli("queues", "list", "--json").json] == [False]
    assert "Did you mean 'mail'?" in cli("queues", "pause", "mial").out
    assert cli("queues", "pause", "mail_*").status == 2


def test_a_schedule_is_added_paused_run_and_removed(cli, sql):
    when = ["every day at 9am", "shop.digest", '{"top": 3}', "--timezone", "Europe/Berlin"]
    assert "runs next at" in cli("schedules", "add", "digest", *when, "--queue", "low").out
    [stored] = cli("schedules", "list", "--json").json
    assert (stored["timezone"], stored["args"], stored["queue"]) == (when[-1], {"top": 3}, "low")
    cli("schedules", "pause", "digest")
    assert "paused" in cli("schedules", "list").out
    cli("schedules", "resume", "digest")
    assert "active" in cli("schedules", "list").out
    assert cli("schedules", "run", "digest").out == "Enqueued job 1.\n"
    assert sql("SELECT name, args, queue FROM dbqueue.jobs") == [("shop.digest", {"top": 3}, "low")]
    assert "Did you mean 'digest'?" in cli("schedules", "remove", "digets").err
    cli("schedules", "remove", "digest")
    assert cli("schedules", "add", "never", "0 0 30 2 *", "shop.digest").status == 2
    assert cli("schedules", "list", "--json").json == []


def test_an_app_checks_a_schedules_arguments(cli, project):
    project.jobs("@app.job\ndef digest(top: int): pass")
    assert "'top' is missing" in cli("schedules", "add", "d", "@daily", "jobs.digest").err


def test_commands_work_through_a_pooler_and_in_another_schema(cli, pooled_url):
    where = ["--database-url", pooled_url, "--schema", "Work-1"]
    assert "dbqueue migrate --schema Work-1" in cli("status", *where).err
    migrate.apply(pooled_url, "Work-1")
    lines = '{"name": "a"}\n' * 3
    for _ in range(2):
        for words in [
            *("jobs enqueue --file -", "jobs list", "jobs list --json", "status", "queues list"),
            *("jobs reschedule --all -y --wait 1h", "jobs cancel --all -y", "jobs show 1"),
            *("jobs retry 1", "queues pause q", "queues resume q", "schedules add s @daily a"),
            *("schedules run s", "schedules list", "schedules remove s"),
        ]:
            answer = cli(*words.split(), *where, input=lines)
            assert answer.status == 0, (words, answer.err)
    assert "pooler" in cli("doctor", *where).out
    many = [*map(str, range(1, 9)), "--json"]  # enough for a driver to prepare the statement
    assert len(cli("jobs", "show", *many, *where).out.splitlines()) == 8
    assert cli("jobs", "delete", "--all", "-y", *where).out == "Deleted 8 jobs.\n"
