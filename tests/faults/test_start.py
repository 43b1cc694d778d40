"""A mistake in the setup ends `dbqueue work` with one line that names the fix."""

import pytest

from dbqueue.urls import with_database


def assert_refused(done, words):
    assert done.returncode in (1, 2)
    [line] = done.stderr.splitlines()
    assert words in line


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--app", "jbos"], "There is no module 'jbos'"),
        (["--app", "jobs:ap"], "Use jobs:app"),
        (["--schema", "elsewhere", "--processes", 2], "dbqueue migrate"),
        (["--threads", 0], "--threads"),
        (["--queues", "high:0"], "high"),
        (["--max-memory", "lots"], "--max-memory"),
        (["--direct-url", "mysql://db"], "needs Postgres"),
    ],
)
def test_a_wrong_flag(project, args, words):
    project.jobs("")
    assert_refused(project.run("work", *args), words)


def test_no_app_or_no_database(project):
    assert_refused(project.run("work"), "No app is named")
    project.jobs("")
    assert_refused(project.run("work", env={"DATABASE_URL": None}), "No database is named")


def test_a_database_that_does_not_exist_is_not_waited_for(project, url):
    project.jobs("")
    assert_refused(project.run("work", "--database-url", with_database(url, "nope")), "Create it")


def test_a_burst_does_not_wait_for_a_server_and_shows_no_password(project):
    project.jobs("")
    url = f"postgresql://me:hunter2@/shop?host={project.folder}"
    done = project.run("work", "--burst", "--database-url", url)
    assert_refused(done, "Check that Postgres is running")
    assert "hunter2" not in done.stderr


@pytest.mark.parametrize("source", ["1 / 0", "app.on_worker_start(lambda: 1 / 0)"])
def test_a_fault_in_the_app_shows_its_traceback_once(project, sql, source):
    lingering = "import threading\nthreading.Thread(target=threading.Event().wait).start()\n"
    project.jobs(lingering + source)
    done = project.run("work", "--processes", 2)
    assert done.returncode == 1
    assert done.stderr.count("ZeroDivisionError") == 1
    assert "jobs.py" in done.stderr
    assert not sql("SELECT FROM dbqueue.workers")


def test_an_app_that_kills_its_process_on_import_ends_the_worker(project):
    project.jobs("import os\nos._exit(7)")
    done = project.run("work")
    assert done.returncode == 1
    assert "cannot start: its process exited with status 7" in done.stderr


def test_a_replacement_that_cannot_start_is_tried_again(project, sql):
    project.jobs("import os\nassert not os.path.exists('broken')\n@app.job\ndef ping(): pass")
    worker = project.start("work", "--max-jobs", 1)
    worker.wait_for(" works on ")
    broken = project.write("broken", "")
    sql("INSERT INTO dbqueue.jobs (name) VALUES ('jobs.ping'), ('jobs.ping')")
    worker.wait_for("AssertionError")
    broken.unlink()
    worker.wait_for("#2 [default] succeeded")
