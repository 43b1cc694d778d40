"""Making an app, declaring jobs, and what an Engine says about its database."""

import ssl
import subprocess
import sys

import psycopg
import pytest
from sqlalchemy import create_engine, event
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import sessionmaker

import dbqueue
from dbqueue.urls import parameters


def add(a: int, b: int = 1) -> int:
    """Adds."""
    return a + b


def generator():
    yield


def test_a_job_is_still_its_function():
    job = dbqueue.App().job(add)
    assert (job(1, b=2), job.__doc__, job.name) == (3, "Adds.", f"{__name__}.add")


def test_declaring_connects_to_nothing_and_imports_no_worker(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, dbqueue\n"
        f"app = dbqueue.App('postgresql:///x?host={tmp_path}')\n"
        "@app.job\n"
        "def ping(n: int): ...\n"
        "heavy = ('dbqueue.worker', 'dbqueue.cli', 'dbqueue.web', 'alembic')\n"
        "print(ping.call(1).name, [name for name in sys.modules if name.startswith(heavy)])"
    )
    said = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True)
    assert said == "script.ping []\n"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda app: app.job("high"), "Options take keywords"),
        (lambda app: app.job(generator), "yields"),
        (lambda app: app.job(add, retries=3), "no option 'retries'"),
        (lambda app: app.job(add, retry=3), r"Retry\(attempts"),
        (lambda app: app.job(add, discard_on=ValueError()), "exception class"),
        (lambda app: app.job(add, timeout=0), "longer than 0"),
        (lambda app: app.job(add, concurrency=2), "dbqueue.Concurrency"),
        (lambda app: [app.job(add, name="a"), app.job(lambda: 1, aliases="a")], "Two jobs"),
        (lambda app: [app.job(lambda n=n: n) for n in (1, 2)], "Two jobs"),
        (lambda app: app.before_perform(generator), "around_perform"),
        (lambda app: app.around_perform(add), "yields once"),
        (lambda app: dbqueue.App(context=["tenant"]), "ContextVars"),
        (lambda app: dbqueue.App(schema="a; b"), "schema"),
        (lambda app: dbqueue.App(__name__), "not a name"),
        (lambda app: dbqueue.App(max_bytes="1MB"), "max_bytes"),
        (lambda app: dbqueue.App(sessionmaker=sessionmaker()()), "makes sessions"),
        (lambda app: dbqueue.Retry(attempts=0), "attempts"),
        (lambda app: dbqueue.Retry(jitter=15), "jitter"),
        (lambda app: dbqueue.current(), "No job is running"),
    ],
)
def test_a_wrong_declaration_names_its_fix(mistake, message):
    with pytest.raises((dbqueue.WrongType, dbqueue.WrongValue), match=message):
        mistake(dbqueue.App())


def test_a_module_may_be_imported_twice():
    app = dbqueue.App()
    for answer in (1, 2):
        exec(f"@app.job\ndef job(): return {answer}", {"app": app, "__name__": "twice"})
    assert app.declarations["twice.job"].fn() == 2


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_a_worker_connects_by_an_engines_connect_args(driver, url, work, tmp_path):
    engine = create_engine(
        f"postgresql+{driver}:///elsewhere?host={tmp_path}", connect_args=parameters(url)
    )
    app = dbqueue.App(engine)
    ref = app.job(add).enqueue(engine, 1)
    work(app)
    assert app.get(engine, ref).result == 2
    engine.dispose()


def test_each_drivers_connect_args_are_read():
    arguments = {"sslmode": "verify-full", "prepare_threshold": None, "row_factory": dict}
    engine = create_engine("postgresql+psycopg://u@h/d?sslmode=allow", connect_args=arguments)
    assert parameters(engine) == {"user": "u", "host": "h", "dbname": "d", "sslmode": "verify-full"}

    settings = {"search_path": "a, b", "application_name": "web"}
    arguments = {"ssl": "require", "timeout": 2.5, "server_settings": settings, "database": "e"}
    engine = create_async_engine("postgresql+asyncpg://h/d", connect_args=arguments)
    assert parameters(engine) == {
        "host": "h",
        "dbname": "e",
        "sslmode": "require",
        "connect_timeout": "3",
        "options": r"-c search_path=a,\ b",
    }


def test_an_engine_that_cannot_be_copied_is_refused_and_the_named_fix_works(url, work):
    listened = create_engine("postgresql+psycopg://")
    event.listen(listened, "do_connect", lambda *_: None)
    created = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(url))
    for engine in [
        created,
        listened,
        create_async_engine("postgresql+psycopg://", async_creator=psycopg.AsyncConnection.connect),
        create_async_engine("postgresql+asyncpg://", connect_args={"password": lambda: "secret"}),
        create_async_engine(
            "postgresql+asyncpg://", connect_args={"ssl": ssl.create_default_context()}
        ),
    ]:
        with pytest.raises(dbqueue.SetupError, match=r"App\(url, sessionmaker="):
            parameters(engine)

    app = dbqueue.App(url, sessionmaker=sessionmaker(created))
    ref = app.job(lambda: dbqueue.current().session.bind is created, name="j").enqueue(created)
    work(app)
    assert app.get(created, ref).result is True
    created.dispose()


def test_an_engine_that_cannot_be_copied_gets_one_line_from_a_worker(project):
    project.jobs("""
        import dbqueue, sqlalchemy
        app = dbqueue.App(sqlalchemy.create_engine("postgresql+psycopg://", creator=print))
    """)
    done = project.run("work", "--burst")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
    assert "App(url, sessionmaker=" in done.stderr


def test_completion_offers_the_names_that_are_not_imported_yet():
    script = "import dbqueue; print(set(dbqueue.__all__) - set(dir(dbqueue)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_selection_is_true_only_if_a_job_matches(app, engine):
    assert not app.jobs(engine)
    app.job(add).enqueue(engine, 1)
    assert app.jobs(engine, queue="default")
    assert not app.jobs(engine, state="failed")
    assert repr(app.jobs(engine)) == "<Selection of all jobs>"


def test_another_queues_word_for_a_state_is_translated_in_the_hint(app, engine):
    with pytest.raises(ValueError, match="Did you mean 'failed'"):
        app.jobs(engine, state="dead")
