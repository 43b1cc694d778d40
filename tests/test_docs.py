"""The manual's samples run against a real database. tests/samples.py has the rules."""

import os
import subprocess
import sys

import pytest

from tests.samples import blocks
from tests.support import ROOT

PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if any(blocks(page))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_samples_run(page, url, server_url, tmp_path):
    (tmp_path / "test_page.py").write_text(
        "from pathlib import Path\n"
        "from tests.samples import run_page\n"
        f"names = run_page(Path({str(page)!r}))\n"
        "globals().update((k, v) for k, v in names.items() if not k.startswith('__'))\n"
    )
    has_tests = any(runs and "def test_" in source for source, _, runs in blocks(page))
    command = ["-m", "pytest", "-q", "-p", "no:cacheprovider"] if has_tests else []
    env = {"DATABASE_URL": url, "DBQUEUE_TEST_DATABASE_URL": server_url, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, *command, "test_page.py"],
        cwd=tmp_path,
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert done.returncode == 0, done.stdout + done.stderr
