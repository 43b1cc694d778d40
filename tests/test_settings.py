import pickle
from dataclasses import fields
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dbqueue.errors import SetupError
from dbqueue.settings import ScheduleSettings, Settings, load_settings

POOLS = """
threads = 4
[[workers]]
queues = ["high", "default"]
processes = 2
[[workers]]
queues = "mail_*"
threads = 1
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def from_file(text, **flags):
    Path("dbqueue.toml").write_bytes(text.encode())
    return load_settings(flags)


def test_nothing_set_gives_the_defaults():
    assert load_settings({"threads": None}) == Settings()


def test_a_flag_beats_the_environment_which_beats_the_file(monkeypatch):
    monkeypatch.setenv("DBQUEUE_THREADS", "2")
    monkeypatch.setenv("DBQUEUE_PROCESSES", "2")
    found = from_file("threads = 1\nprocesses = 1\nasync_slots = 1", threads=3)
    assert (found.threads, found.processes, found.async_slots) == (3, 2, 1)


def test_the_file_is_the_named_one_or_dbqueue_toml_or_pyproject():
    Path("pyproject.toml").write_text("[project]\nname = 'shop'")
    assert load_settings() == Settings()
    Path("pyproject.toml").write_text("[tool.dbqueue]\nthreads = 1")
    assert load_settings().threads == 1
    assert from_file("threads = 2").threads == 2
    Path("other.toml").write_text("threads = 3")
    assert load_settings(config=Path("other.toml")).threads == 3
    with pytest.raises(SetupError, match=r"absent\.toml: No such file"):
        load_settings(config=Path("absent.toml"))


def test_a_file_as_people_save_it_equals_a_clean_one():
    untidy = '\ufeffLog-Level = " WARNING"\r\nkeep_failed = "2 Days"\r\nthreads = "3"\r\n'
    assert from_file(untidy) == Settings(log_level="warning", keep_failed=172800, threads=3)


@pytest.mark.parametrize(
    ("size", "expected"),
    [(512, 512e6), ("512", 512e6), ("1.5 gb", 1.5e9), ("512M", 512e6), ("1Gi", 2**30)],
)
def test_memory_sizes_are_bytes(size, expected):
    assert load_settings({"max_memory": size}).max_memory == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("thread = 3", "no setting 'thread'. Did you mean 'threads'"),
        ("threads = 0", "threads cannot be 0"),
        ("threads = true", "must be a whole number"),
        ("threads = ", "not valid TOML.*"),
        ("poll_interval = 0", "greater than 0"),
        ("poll_interval = 'soon'", "not a duration"),
        ("keep_failed = true", "number of seconds"),
        ("max_memory = 'lots'", "like 512MB"),
        ("log_level = 'loud'", "one of: debug"),
        ("queues = []", "queues cannot be"),
        ("max-jobs = 1\nmax_jobs = 2", "set twice"),
        ("workers = 4", "set processes"),
        ("[[workers]]\nqueue = 'a'", "number 1.*Did you mean 'queues'"),
        ("[schedules.nightly]\nwhen = '@daily'", "'nightly': job is missing"),
        ("password = 12345", "password cannot be that value"),
    ],
)
def test_a_bad_setting_gets_one_line_that_names_it(text, message):
    with pytest.raises(SetupError, match=rf"^dbqueue\.toml.*{message}[^\n]*$"):
        from_file(text)


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("DBQUEUE_BURST", "perhaps")
    with pytest.raises(SetupError, match="DBQUEUE_BURST"):
        load_settings()


def test_empty_variables_and_those_that_kubernetes_injects_are_unset(monkeypatch):
    monkeypatch.setenv("DBQUEUE_THREADS", "")
    monkeypatch.setenv("DBQUEUE_PORT", "tcp://127.0.0.1:80")
    assert load_settings() == Settings()


def test_each_workers_table_is_a_pool():
    pools = [(p.queues, p.threads, p.processes) for p in from_file(POOLS).pools()]
    assert pools == [("high,default", 4, 2), ("mail_*", 1, 1)]


def test_flags_beat_the_workers_tables():
    assert [pool.threads for pool in from_file(POOLS, threads=7).pools()] == [7, 7]
    assert [pool.queues for pool in from_file(POOLS, queues="low").pools()] == ["low"]


def test_schedules_are_read_and_settings_pickle():
    found = from_file(POOLS + "[schedules.Nightly]\nwhen = '@daily'\njob = 'a'\nargs = {N = 1}")
    assert found.schedules == {"Nightly": ScheduleSettings("@daily", "a", {"N": 1})}
    assert pickle.loads(pickle.dumps(found)).pools() == found.pools()


def test_the_database_is_chosen_in_the_documented_order(monkeypatch):
    with pytest.raises(SetupError, match="Set DATABASE_URL"):
        load_settings().resolve_database(None)
    assert from_file("database_url = 'file'").resolve_database(None) == "file"
    for name in ("DATABASE_URL", "DBQUEUE_DATABASE_URL"):
        monkeypatch.setenv(name, name)
        assert load_settings().resolve_database(None) == name
    assert load_settings().resolve_database("app") == "app"
    assert load_settings({"database_url": "flag"}).resolve_database("app") == "flag"


def test_secrets_stay_out_of_the_repr():
    secrets = dict.fromkeys(["password", "database_url", "direct_url"], "secret")
    assert "secret" not in repr(load_settings(secrets))


@pytest.mark.parametrize(
    "text",
    ["[dbqueue]\nthreads = 1", "[tool.dbqueue]\nthreads = 1\n[[workers]]\nqueues = 'low'"],
)
@pytest.mark.parametrize("name", ["dbqueue.toml", "pyproject.toml"])
def test_settings_under_the_wrong_heading_are_not_ignored(name, text):
    Path(name).write_text(text)
    with pytest.raises(SetupError, match=r"\[tool\.dbqueue\]"):
        load_settings()


def test_the_tables_of_other_tools_are_not_checked():
    Path("pyproject.toml").write_text("[tool.a-b]\n[tool.a_b]\n[tool.dbqueue]\nthreads = 1")
    assert load_settings().threads == 1


def test_warn_means_warning():
    assert load_settings({"log_level": "WARN"}).log_level == "warning"


KEYS = [each.name for kind in (Settings, ScheduleSettings) for each in fields(kind)]
VALUES = "0 1 -1 1.5 1e400 nan inf true '' 'a' '5m' '9GiB' '²' '٣' [] [1] ['a'] {} {a=1} 2030-01-31"
HEADINGS = "[[workers]] [workers] [schedules] [schedules.a] [[schedules]] [tool.dbqueue] [[tool]]"


@given(
    st.lists(
        st.builds("{} = {}".format, st.sampled_from(KEYS), st.sampled_from(VALUES.split()))
        | st.sampled_from(HEADINGS.split()),
        max_size=3,
    ).map("\n".join)
    | st.text(max_size=20)
)
@settings(max_examples=1000)
def test_any_file_is_read_or_refused_in_one_line(text):
    try:
        assert all(pool.threads >= 1 and pool.poll_interval > 0 for pool in from_file(text).pools())
    except SetupError as error:
        assert str(error).startswith("dbqueue.toml") and "\n" not in str(error)
