import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import psycopg
import pytest

from dbqueue.errors import SetupError
from dbqueue.testing import postgres
from dbqueue.testing.postgres import embedded_postgres
from dbqueue.urls import parameters
from tests.support import eventually


def test_the_server_is_private_whatever_the_environment_says(monkeypatch, tmp_path):
    hostile = {"PGHOST": str(tmp_path), "PGDATA": str(tmp_path), "PGSERVICE": "absent"}
    for name, value in hostile.items():
        monkeypatch.setenv(name, value)
    with embedded_postgres({"work_mem": "7MB"}) as url, psycopg.connect(url) as connection:
        names = ("work_mem", "listen_addresses", "server_encoding")
        shown = [connection.execute(f"SHOW {name}").fetchone()[0] for name in names]
        folder = Path(parameters(url)["host"])
        assert folder.stat().st_mode & 0o077 == 0
    assert shown == ["7MB", "", "UTF8"]
    assert not folder.exists()
    assert os.environ["PGSERVICE"] == "absent"


def test_the_server_and_its_files_go_when_its_parent_is_killed():
    script = (
        "from dbqueue.testing.postgres import embedded_postgres\n"
        "with embedded_postgres() as url: print(url, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        folder = Path(parameters(parent.stdout.readline())["host"])
        server = int((folder / "data/postmaster.pid").read_text().split()[0])
        parent.kill()
    eventually(lambda: not folder.exists() and not psutil.pid_exists(server))


def test_a_server_that_cannot_start_says_why():
    with pytest.raises(SetupError, match="no_such"), embedded_postgres({"no_such": "1"}):
        pass


def test_a_server_that_is_interrupted_before_it_heeds_signals_goes_too(monkeypatch):
    def interrupt(*_):
        eventually((bin / "deaf").exists)
        raise KeyboardInterrupt

    monkeypatch.setattr(postgres, "_wait_until_up", interrupt)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        bin = Path(folder)
        bin.chmod(0o777)
        slow_start = "ulimit -c 0; touch deaf; sleep 1; exec env --default-signal=QUIT sh serve"
        serve = "for _ in $(seq 200); do sleep 0.1; done; touch outlived"
        for name, script in {"initdb": "", "postgres": slow_start, "serve": serve}.items():
            (bin / name).write_text(f"#!/bin/sh\ncd {bin}\n{script}\n")
            (bin / name).chmod(0o755)
        with pytest.raises(KeyboardInterrupt), embedded_postgres(bin=bin):
            pass
        assert not (bin / "outlived").exists()
