import json
from datetime import UTC, datetime, timedelta

import click
import psycopg
import pytest

import dbqueue
from dbqueue.cli import changes

HOSTILE = "[bold]x[/bold] :smile: \x1b]0;title\x07 \x9b31m \u202e \nforged"


def states(sql):
    both = "SELECT id, state FROM dbqueue.jobs UNION SELECT id, state FROM dbqueue.finished_jobs"
    return [state for _, state in sorted(sql(both))]


def test_a_list_is_newest_first_and_says_when_there_is_more(cli, add):
    ids = add(5)
    answer = cli("jobs", "list", "--limit", 3)
    assert [int(line.split()[0]) for line in answer.out.splitlines()[1:]] == ids[:1:-1]
    assert "--limit" in answer.err
    assert not cli("jobs", "list", "--limit", 5).err


def test_a_list_finds_a_job_behind_many_that_do_not_match(cli, add):
    [rare] = add(name="shop.rare")
    add(21_000)
    assert [job["id"] for job in cli("jobs", "list", "--name", "shop.rare", "--json").json] == [
        rare
    ]


@pytest.mark.parametrize(
    "words",
    [
        ["--state", " FAILED, Scheduled "],
        ["--state", "failed", "--state", "scheduled"],
        ["#2,3"],
        ["3", "2 3"],
        ["--queue", "mail, low"],
    ],
)
def test_filters_work_as_people_type_them(cli, add, words):
    add(), add(state="failed", queue="mail"), add(state="scheduled", queue="low")
    assert [job["id"] for job in cli("jobs", "list", "--json", *words).json] == [3, 2]


def test_json_has_the_whole_arguments_to_the_last_digit(cli, add):
    add(args=f'{{"n": 0.12345678901234567890123,\n"text": "{"x" * 5000}"}}')
    answer = cli("jobs", "list", "--json")
    assert "0.12345678901234567890123" in answer.out
    assert len(answer.json[0]["args"]["text"]) == 5000


def test_show_gives_errors_results_and_the_reason_for_waiting(cli, app, engine, work):
    @app.job(name="share", retry=dbqueue.Retry(attempts=1))
    def share(n: int) -> float:
        return 6 / n

    app.enqueue_all(engine, [share.call(0), share.call(4), share.set(wait=3600).call(1)])
    work(app)
    app.pause(engine, "default")
    failed = cli("jobs", "show", 1).out
    assert "return 6 / n" in failed and "ZeroDivisionError" in failed
    assert cli("jobs", "show", 2, "--json").json["result"] == 1.5
    assert "is paused" in cli("jobs", "show", "#3").out
    assert [
        j["id"] for j in cli("jobs", "list", "--error", "ZeroDivisionError", "--json").json
    ] == [1]
    missing = cli("jobs", "show", 10**18)
    assert (missing.status, "There is no job" in missing.err) == (1, True)


@pytest.mark.parametrize("terminal", [False, True])
def test_a_users_text_is_shown_as_text_by_every_command(
    cli, add, add_worker, sql, monkeypatch, terminal
):
    if terminal:
        monkeypatch.setenv("FORCE_COLOR", "1")
        monkeypatch.setenv("COLUMNS", "500")
    add(name=HOSTILE, queue=HOSTILE, args=json.dumps({"a": HOSTILE}, ensure_ascii=False))
    add_worker(queue=HOSTILE + "other")
    error = {"at": "2030-01-01T00:00:00Z", "type": HOSTILE, "message": "", "traceback": HOSTILE}
    sql("UPDATE dbqueue.jobs SET errors = %s, tags = %s", [json.dumps([error]), [HOSTILE]])
    assert cli("schedules", "add", HOSTILE, "@daily", HOSTILE).status == 0
    for words in ("jobs list", "jobs show 1", "queues list", "schedules list", "status", "doctor"):
        for flags in ([], ["--json"]):
            out = cli(*words.split(), *flags).out
            assert "[bold]x[/bold] :smile:" in out
            assert "\nforged" not in out
            assert click.unstyle(out).replace("\n", "").isprintable()
    assert cli("jobs", "show", 1, "--json").json["name"] == HOSTILE


def test_changing_by_id_asks_nothing_and_names_what_it_could_not_change(cli, add, sql):
    add(state="failed"), add()
    answer = cli("jobs", "retry", 1, 2, 99)
    assert (answer.status, answer.out) == (1, "Retried 1 job.\n")
    assert "Job 2 is ready, and cannot be retried. There is no job 99." in answer.err
    assert states(sql) == ["ready", "ready"]


@pytest.mark.parametrize("reply", ["", "n\n", "\n"])
def test_changing_by_filter_needs_a_yes(cli, add, sql, reply):
    add(2), add(queue="mail")
    refused = cli("jobs", "cancel", "--queue", "default", input=reply)
    assert (refused.status, "--yes" in refused.err) == (1, True)
    assert "Cancel 2 jobs?" in refused.err + refused.out
    assert states(sql) == ["ready"] * 3
    assert cli("jobs", "cancel", "--queue", "default", input="Y\n").status == 0
    assert states(sql) == ["cancelled", "cancelled", "ready"]


@pytest.mark.parametrize(
    "words",
    [
        ["delete"],
        ["delete", ""],
        ["delete", ","],
        ["delete", "--queue", ""],
        ["delete", "--name", " "],
        ["delete", "--state", "faild"],
        ["delete", "--error", ""],
        ["retry", "--state", "ready"],
        ["reschedule", "1"],
        ["reschedule", "1", "--at", "2030-01-31 09:00"],
    ],
)
def test_a_wrong_call_changes_nothing(cli, add, sql, words):
    add()
    answer = cli("jobs", *words, "--yes")
    assert (answer.status, len(answer.err.splitlines())) == (2, 1)
    assert states(sql) == ["ready"]


def test_retrying_by_filter_takes_only_failed_jobs_unless_a_state_is_named(cli, add, sql):
    add(state="failed"), add(state="scheduled"), add()
    cli("jobs", "cancel", 3)
    assert cli("jobs", "retry", "--all", "--yes").out == "Retried 1 job.\n"
    assert states(sql) == ["ready", "scheduled", "cancelled"]
    cli("jobs", "retry", "--state", "scheduled,canceled", "--yes")
    assert states(sql) == ["ready"] * 3


def test_jobs_that_arrive_or_move_on_during_the_question_are_spared(cli, add, sql, monkeypatch):
    add(3, state="failed")

    def meanwhile(*_, **__):
        sql("UPDATE dbqueue.jobs SET state = 'ready' WHERE id = 2")
        add(state="failed")
        return True

    monkeypatch.setattr(click, "confirm", meanwhile)
    assert cli("jobs", "delete", "--state", "failed").out == "Deleted 2 jobs.\n"
    assert states(sql) == ["ready", "failed"]


def test_a_bulk_change_commits_in_pieces_and_reports_how_far_it_got(
    cli, add, sql, url, monkeypatch
):
    monkeypatch.setattr(changes, "JOBS_A_TRANSACTION", 10)
    add(25)
    with psycopg.connect(url) as other:
        other.execute("SELECT FROM dbqueue.jobs WHERE id = 22 FOR UPDATE")
        answer = cli("jobs", "delete", "--all", "--yes")
    assert (answer.status, answer.out) == (1, "Deleted 20 jobs.\n")
    assert "lock timeout" in answer.err
    assert len(states(sql)) == 5


def test_a_terminal_gets_a_progress_bar(cli, add, monkeypatch):
    add(3)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "100%" in cli("jobs", "delete", "--all", "--yes").err


def test_rescheduling_takes_a_time_or_a_wait(cli, add, sql):
    add(2)
    cli("jobs", "reschedule", 1, "--run-at", "2090-01-31 09:00 +02:00")
    cli("jobs", "reschedule", 2, "--wait", "2h")
    [(first, _), (second, now)] = sql("SELECT run_at, now() FROM dbqueue.jobs ORDER BY id")
    assert first == datetime(2090, 1, 31, 7, tzinfo=UTC)
    assert timedelta(minutes=110) < second - now <= timedelta(hours=2)
    assert states(sql) == ["scheduled"] * 2
