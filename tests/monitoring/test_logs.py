import asyncio
import json
import logging
import re

import pytest

import dbqueue
from tests.support import eventually

JOBS = """
    import logging, warnings
    from sqlalchemy import create_engine, text
    from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

    class Base(DeclarativeBase):
        pass

    class Buyer(Base):
        __tablename__ = "buyers"
        email: Mapped[str] = mapped_column(primary_key=True)

    once = dbqueue.Retry(attempts=1)

    @app.job(retry=[dbqueue.Retry(on=KeyError, wait=3600), once])
    def act(how: str, note: str = ""):
        if how == "talk":
            logging.getLogger("shop").warning("said %s", note, extra={"level": 1, "order": 7})
            warnings.warn("deprecated")
        if how == "sql":
            with create_engine("sqlite://").connect() as db:
                db.execute(text("SELECT :note FROM nowhere"), {"note": note})
        errors = {"retry": KeyError, "fail": ValueError, "discard": dbqueue.Discard}
        if how in errors:
            raise errors[how](note)
        if how == "snooze":
            raise dbqueue.Snooze(7200)

    @app.job(retry=once)
    def greet(buyer: Buyer, times: int = 1):
        pass
"""
FORGERY = "x\n2030-01-01T00:00:00.000Z INFO    forged\r\x1b[2J\x85\u2028"


@pytest.fixture
def log_of(project, sql):
    """Runs the jobs, each a name and its arguments, and returns the worker's log."""

    def run(jobs, *flags, setup=""):
        project.jobs(JOBS + setup)
        for name, args in jobs:
            sql("INSERT INTO dbqueue.jobs (name, args) VALUES (%s, %s)", [name, json.dumps(args)])
        done = project.run("work", "--burst", *flags)
        assert done.returncode == 0, done.stderr
        return done.stderr

    return run


def acts(*hows, note=""):
    return [("jobs.act", {"how": how, "note": note}) for how in hows]


def test_every_outcome_has_a_readable_line(log_of):
    jobs = [*acts("ok", "retry", "fail", "discard", "snooze", "talk", note="why"), ("gone", {})]
    log = re.sub(r"(?<=in |er )[\d.]+ m?s", "T", log_of(jobs))
    for line in [
        "INFO    jobs.act #1 [default] succeeded in T\n",
        "WARNING jobs.act #2 [default] raised after T: KeyError: 'why' (runs again in ",
        "ERROR   jobs.act #3 [default] failed after T: ValueError: why\n    Traceback",
        "INFO    jobs.act #4 [default] was discarded after T: Discard: why\n",
        "INFO    jobs.act #5 [default] snoozed after T (runs again in 2 h)\n",
        "WARNING shop: [job 6] said why\n",
        "WARNING gone #7 [default] is unknown here, and was put back after T: UnknownJob",
    ]:
        assert line in log


def test_in_json_every_line_is_an_object_with_the_jobs_id(log_of):
    log = log_of(acts("ok", "fail", "talk", note=FORGERY), "--log-format", "json")
    entries = [json.loads(line) for line in log.splitlines()]
    outcomes = {each["job_id"]: each for each in entries if "outcome" in each}
    assert outcomes[2]["traceback"].startswith("Traceback")
    assert (outcomes[1]["outcome"], outcomes[2]["error"]) == ("succeeded", "ValueError")
    assert outcomes[1].keys() == outcomes[2].keys() - {"error", "traceback"}
    [own] = [each for each in entries if each["logger"] == "shop"]
    assert (own["job_id"], own["order"], own["level"]) == (3, 7, "warning")
    assert own["message"] == f"said {FORGERY}"
    assert [each["job_id"] for each in entries if each["logger"] == "py.warnings"] == [3]


@pytest.mark.parametrize("setup", ["", "\n    logging.basicConfig(level='INFO')"])
def test_a_jobs_text_cannot_forge_a_line(log_of, setup):
    jobs = [
        *acts("ok", "fail", "discard", *(() if setup else ["talk"]), note=FORGERY),
        (FORGERY, {}),
    ]
    log = log_of(jobs, "--log-arguments", setup=setup)
    assert "forged" in log and "Traceback" in log
    assert not re.search("^2030", log, re.MULTILINE)
    assert log.replace("\n", "").isprintable()


@pytest.mark.parametrize("format", ["text", "json"])
def test_arguments_are_logged_only_when_asked_for(log_of, sql, format):
    sql("CREATE TABLE buyers (email text)")
    jobs = [
        *acts("ok", "sql", note="s3cret"),
        ("jobs.greet", {"buyer": "s3cret\n@example.com"}),
        ("jobs.greet", {"buyer": "a", "times": "s3cret"}),
        ("jobs.greet", {"buyer": {"x": ["s3cret"]}}),
        ("jobs.greet", {"buyer": "a", "unheard_of": "s3cret"}),
    ]
    log = log_of(jobs, "--log-format", format, "--log-level", "debug")
    assert all(word in log for word in ("RowGone", "OperationalError", "WrongType", "UnknownJob"))
    assert "s3cret" not in log
    assert "s3cret" in log_of(jobs[:1], "--log-format", format, "--log-arguments")


def test_a_higher_level_keeps_only_the_trouble(log_of):
    log = log_of(acts("ok", "fail"), "--log-level", "warning")
    assert "failed after" in log and "INFO" not in log


def test_any_logger_and_handler_get_the_jobs_id_in_an_embedded_worker(app, engine, work, caplog):
    caplog.set_level(logging.INFO)
    log = logging.getLogger("some.library")

    @app.job(name="plain")
    def plain():
        log.info("%d", dbqueue.current().id)
        log.info("99", extra={"job_id": 99})  # a caller's own must not clash with ours

    @app.job(name="awaiting")
    async def awaiting():
        await asyncio.sleep(0)
        await asyncio.to_thread(log.info, "%d", dbqueue.current().id)

    app.enqueue_all(engine, [plain.call(), awaiting.call(), awaiting.call()])
    work(app)
    log.info("None")
    own = [record for record in caplog.records if record.name == log.name]
    assert len(own) == 5
    assert all(logging.Formatter("%(job_id)s").format(each) == each.getMessage() for each in own)
    ends = [(each.job_id, each.outcome) for each in caplog.records if each.name == "dbqueue.jobs"]
    assert sorted(ends) == [(id, "succeeded") for id in (1, 2, 3)]


def test_a_run_that_is_cancelled_deleted_or_interrupted_says_so(app, engine, caplog):
    caplog.set_level(logging.INFO)
    started = []

    @app.job(name="linger")
    def linger():
        job = dbqueue.current()
        started.append(job.id)
        eventually(lambda: job.stopping)
        job.raise_if_stopping()

    def ends():
        records = (each for each in caplog.records if hasattr(each, "outcome"))
        return {each.job_id: (each.outcome, each.getMessage()) for each in records}

    app.enqueue_all(engine, [linger.call()] * 3)
    with dbqueue.Worker(app):
        eventually(lambda: len(started) == 3)
        app.jobs(engine, id=1).cancel()
        app.jobs(engine, id=2).delete()
        eventually(lambda: len(ends()) == 2)
    assert [ends()[id][0] for id in (1, 2, 3)] == ["cancelled", "lost", "interrupted"]
    assert ends()[1][1].startswith("linger #1 [default] was cancelled after ")
