"""Commands run in the test's own process, which is many times quicker than starting one."""

import io
import json
import sys
from dataclasses import dataclass

import pytest

from dbqueue.cli.main import main


@dataclass
class Answer:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(project, monkeypatch, capsys):
    """cli("jobs", "list") runs in the project's folder, with its database."""
    monkeypatch.chdir(project.folder)
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.setenv("DATABASE_URL", project.url)

    def run(*args, input=""):
        data = input if isinstance(input, bytes) else input.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        monkeypatch.setattr(sys, "argv", ["dbqueue", *map(str, args)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exited:
            main()
        return Answer(exited.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def add(sql):
    """Inserts jobs in any state, and returns their ids."""

    def insert(count=1, state="ready", name="shop.ping", queue="default", args="{}"):
        wait = "1 day" if state == "scheduled" else "0"
        rows = sql(
            """
            INSERT INTO dbqueue.jobs (name, queue, args, state, run_at, notify)
            SELECT %s, %s, %s::json, %s, now() + %s::interval, false FROM generate_series(1, %s)
            RETURNING id
            """,
            [name, queue, args, state, wait, count],
        )
        return [id for (id,) in rows]

    return insert


@pytest.fixture
def add_worker(sql):
    """The row of a worker that has been up for a minute."""

    def insert(queue="%", threads=10, listening=True):
        sql(
            """
            INSERT INTO dbqueue.workers (id, host, pid, queues, patterns, names, threads,
                                         async_slots, listening, started_at)
            VALUES (random() * 1e9, 'web-1', 7, %s, ARRAY[%s], '{shop.ping}', %s, 100, %s,
                    now() - interval '1 minute')
            """,
            [queue, queue, threads, listening],
        )

    return insert
