import os
import subprocess
import sys

from tests.support import Project

USERS_TESTS = """
import pytest
from sqlalchemy import text

@pytest.fixture(scope="session")
def dbqueue_schema():
    return "queue"

@pytest.mark.parametrize("turn", [1, 2])
def test_starts_empty(dbqueue_session, turn):
    dbqueue_session.execute(text("INSERT INTO queue.jobs (name, args) VALUES ('a', '{}')"))
    dbqueue_session.commit()
    assert dbqueue_session.scalar(text("SELECT count(*) FROM queue.jobs")) == 1
"""


def run_pytest(folder, *args, **env):
    command = [sys.executable, "-m", "pytest", *args]
    return subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)


def test_a_users_tests_get_a_migrated_database_and_leave_nothing_in_it(tmp_path):
    Project(tmp_path).write("test_shop.py", USERS_TESTS)
    assert "2 passed" in run_pytest(tmp_path).stdout


def test_a_skipped_test_fails_our_own_suite_in_ci(tmp_path, pytestconfig):
    Project(tmp_path).write("test_skip.py", "import pytest\ndef test_it(): pytest.skip()")
    suite = {"PYTHONPATH": str(pytestconfig.rootpath)}
    runs = [run_pytest(tmp_path, "-p", "tests.conftest", CI=ci, **suite) for ci in ("", "true")]
    assert [run.returncode for run in runs] == [0, 1]
