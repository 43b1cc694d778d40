import io
import json
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dbqueue import Call, Error, enqueue
from dbqueue.cli.job_lines import JobLines

JOBS = """
    from datetime import date
    from decimal import Decimal
    from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

    class Base(DeclarativeBase):
        pass

    class Buyer(Base):
        __tablename__ = "buyers"
        id: Mapped[int] = mapped_column(primary_key=True)

    @app.job(queue="high", priority=-1, unique=True)
    def bill(day: date, amount: Decimal = Decimal(0)):
        pass

    @app.job
    def greet(buyer: Buyer):
        pass

    @app.job
    def spread(first: int, /, *rest: int, **named: str):
        pass
"""
CLEAN = '{"name": "a", "args": {"n": "é\u2028"}, "priority": 2}\n{"name": "b", "queue": "low"}\n'


def rows(sql):
    return sql("SELECT name, args, queue, priority FROM dbqueue.jobs ORDER BY id")


def test_a_url_alone_enqueues_what_a_plain_insert_would(cli, sql):
    args = '{"z":0.10000000000000000001,"a":123456789012345678901234567890}'
    flags = ["--queue", "low", "--priority", "-3", "--at", "2090-01-31T09:00Z", "--tag", "t"]
    answer = cli("jobs", "enqueue", "shop.ping", args, *flags, "--json")
    assert answer.json == {"id": 1, "duplicate": False}
    assert sql("SELECT args::text, queue, priority, run_at, tags, state FROM dbqueue.jobs") == [
        (args, "low", -3, datetime(2090, 1, 31, 9, tzinfo=UTC), ["t"], "scheduled")
    ]


def test_an_app_brings_its_queue_and_its_uniqueness(cli, project, sql):
    project.jobs(JOBS)
    args = '{"day": "2030-01-31", "amount": 0.10000000000000000001}'
    assert cli("jobs", "enqueue", "jobs.bill", args).out == "Enqueued job 1.\n"
    assert cli("jobs", "enqueue", "jobs.bill", args).out == "Job 1 is waiting already.\n"
    stored = {"day": "2030-01-31", "amount": "0.10000000000000000001"}
    assert rows(sql) == [("jobs.bill", stored, "high", -1)]


def test_an_app_loads_models_and_takes_any_signature(cli, project, sql):
    project.jobs(JOBS)
    sql("CREATE TABLE buyers AS SELECT 7 AS id")
    assert cli("jobs", "enqueue", "jobs.greet", '{"buyer": 7}').status == 0
    assert sql("SELECT cardinality(about) FROM dbqueue.jobs") == [(1,)]
    assert "no longer exists" in cli("jobs", "enqueue", "jobs.greet", '{"buyer": 8}').err
    cli("jobs", "enqueue", "jobs.spread", '{"first": 1, "rest": [2], "x": "y"}')
    assert rows(sql)[1][1] == {"first": 1, "rest": [2], "named": {"x": "y"}}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["jobs.bil"], "Did you mean 'jobs.bill'?"),
        (["jobs.bill"], "'day' is missing"),
        (["jobs.bill", '{"day": "soon"}'], "must be date"),
        (["jobs.bill", '{"dya": 1}'], "no parameter 'dya'"),
        (["jobs.bill", "[1]"], "JSON object"),
        (["jobs.bill", "{'day': 1}"], "double quotes"),
        (["jobs.bill", "{}", "--priority", "high"], "whole number"),
        ([], "--file"),
    ],
)
def test_a_mistake_gets_one_line(cli, project, sql, words, said):
    project.jobs(JOBS)
    answer = cli("jobs", "enqueue", *words)
    assert (answer.status, len(answer.err.splitlines())) == (2, 1)
    assert said in answer.err
    assert not rows(sql)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN.replace("\n", "\n\ufeff"),
        "\n" + CLEAN.replace("\n", " \t\n\n  "),
        CLEAN.replace('"name"', '" Name"').replace('"args"', '"ARGS"').replace("2}", '"2"}'),
        CLEAN.replace('"low"', '" low ", "run_at": null, "wait": "", "args": null'),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(cli, sql, text):
    assert cli("jobs", "enqueue", "--file", "-", input=text).out == "Enqueued 2 jobs.\n"
    assert rows(sql) == [("a", {"n": "é\u2028"}, "default", 2), ("b", {}, "low", 0)]


def test_with_a_name_lines_are_arguments_and_flags_are_defaults(cli, project, sql):
    path = project.write("n.jsonl", '{"name": "Ada"}\n{"queue": 1}\n')
    cli("jobs", "enqueue", "ping", "--file", path, "--queue", "bulk")
    assert rows(sql) == [("ping", {"name": "Ada"}, "bulk", 0), ("ping", {"queue": 1}, "bulk", 0)]


def test_a_lines_own_time_beats_the_flag(cli, sql):
    lines = '{"name": "a", "run_at": "2001-01-01T00:00Z"}\n{"name": "b"}'
    cli("jobs", "enqueue", "--file", "-", "--wait", "1h", input=lines)
    assert sql("SELECT state FROM dbqueue.jobs ORDER BY id") == [("ready",), ("scheduled",)]


def test_a_wrong_line_is_named_and_takes_back_those_already_sent(cli, sql, monkeypatch):
    monkeypatch.setattr(enqueue, "JOBS_A_STATEMENT", 2)
    wrong = {
        b'{"name": "a"': "not valid JSON at column 13",
        b'[{"name": "a"}]': "jq",
        b"[": "jq",
        b"# exported on Monday": "comments",
        b'{"name": "a"},': "final comma",
        b'{"args": {}}': "the job's name",
        b'{"name": "a", "qeue": "x"}': "Did you mean 'queue'?",
        b'{"name": "a", "Name": "b"}': "given twice",
        b'{"name": "a", "args": {"n": 1, "n": 2}}': "given twice",
        b'{"name": "a", "args": {"n": NaN}}': "NaN",
        b'{"name": "a", "args": {"n": 1e999}}': "too large",
        b'{"name": "a", "args": {"n": "\\ud800"}}': "cannot be stored",
        b'{"name": "a\\u0000"}': "valid text",
        b'{"name": "a", "run_at": "2030-01-31 09:00"}': "no time zone",
        b'{"name": "a", "priority": 1.5}': "whole number",
        b'{"name": "caf\xe9"}': "UTF-8",
        '{"name": "a"}'.encode("utf-16-le"): "UTF-8",
        b'{"name": "a", "args": {"n": %s}}' % (b"[" * 100 + b"]" * 100): "nested",
        b"[" * 100_000: "nested",
        b'{"name": "a", "args": {"n": "%s"}}' % (b"x" * 2**20): "the limit is",
        b"x" * (2**23 + 1): "longer than",
    }
    for line, said in wrong.items():
        data = b'{"name": "ok"}\n' * 5 + b"\n" + line + b'\n{"name": "ok"}\n'
        answer = cli("jobs", "enqueue", "--file", "-", input=data)
        assert answer.status == 2
        assert "Line 7: " in answer.err and said in answer.err
        assert not rows(sql)


def read(text):
    return list(JobLines(io.StringIO(text, newline=None), None, 10**6))


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(st.text(max_size=4), values), max_size=3), st.booleans())
def test_any_arguments_are_read_as_they_were_written(jobs, escaped):
    lines = [json.dumps({"name": "a", "args": args}, ensure_ascii=escaped) for args in jobs]
    assert repr([json.loads(each.args) for each in read("\r\n".join(lines))]) == repr(jobs)


@settings(max_examples=300)
@given(
    st.dictionaries(
        st.sampled_from(["name", "args", "queue", "priority", "wait", "run_at", "tags", "meta"]),
        values | st.sampled_from(["now", "in 1e9y", "5m", "0001-01-01T00:00+14:00"]),
        max_size=2,
    ),
    st.integers(0, 80),
    st.just("") | st.text('{}[]",:\\u0d8e-.\n\0\udc80', max_size=3),
)
def test_any_line_is_a_job_or_one_of_our_errors(fields, place, noise):
    line = json.dumps({"name": "a"} | fields)
    with suppress(Error):
        for request in read(line[:place] + noise + line[place:]):
            assert isinstance(json.loads(request.args), dict)
            assert Call(request.name, **request.options).options.new_job["name"] == request.name


def test_a_name_without_its_module_and_arguments_as_pairs_get_the_right_form(cli, project):
    project.jobs("@app.job(name='shop.mail.jobs.ping')\ndef ping(n: int): pass")
    assert "Did you mean 'shop.mail.jobs.ping'?" in cli("jobs", "enqueue", "ping").err
    assert '{"n": 1}' in cli("jobs", "enqueue", "shop.mail.jobs.ping", "n=1").err
