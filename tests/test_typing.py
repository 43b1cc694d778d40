"""Type checkers hold `enqueue` and its like to the job's signature."""

import re
import subprocess
import sys

import pytest

from tests.support import ROOT

SOURCE = """
from datetime import date
from typing import assert_type

from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import DeclarativeBase, Session

import dbqueue

app = dbqueue.App()

@app.job
def add(a: int, *, b: int = 1) -> int:
    return a + b

@app.job(queue="high", retry=dbqueue.Retry(attempts=3, on=[OSError]))
async def fetch(day: date) -> str:
    return str(day)

class User(DeclarativeBase):
    @app.job(queue="mail")
    def welcome(self, locale: str) -> None: ...

async def use(db: Session, adb: AsyncSession, user: User) -> None:
    assert_type(add(1, b=2), int)
    assert_type(add.set(wait=5).enqueue(db, 1, b=2).wait(), int)
    assert_type((await fetch.aenqueue(adb, date.today())).wait(), str)
    app.enqueue_all(db, [add.call(a=1), fetch.call(date.today()), user.welcome.call("de")])
    await app.aenqueue_all(adb, [add.call(1)])
    user.welcome.delay("de")
    User.welcome.enqueue(db, user, locale="de")

    add.enqueue(db, "1")  # wrong
    add.enqueue(db)  # wrong
    add.enqueue(db, 1, 2)  # wrong
    add.enqueue(db, 1, c=2)  # wrong
    add.enqueue(adb, 1)  # wrong
    add.set(queue="low").enqueue(db, None)  # wrong
    add.set(queu="low")  # wrong
    add.call(1.5)  # wrong
    await fetch.aenqueue(adb, "today")  # wrong
    await fetch.aenqueue(db, date.today())  # wrong
    user.welcome.delay(1)  # wrong
    user.welcome.delay()  # wrong
    app.enqueue_all(db, [add])  # wrong
"""

CHECKERS = {
    "mypy": ["mypy", "--strict", "--follow-imports=silent", f"--cache-dir={ROOT}/.mypy_cache"],
    "pyright": ["basedpyright", "--level=error", "--pythonpath", sys.executable],
}


@pytest.mark.parametrize("checker", CHECKERS)
def test_exactly_the_wrong_calls_are_rejected(checker, tmp_path):
    (tmp_path / "use.py").write_text(SOURCE)
    (tmp_path / "pyrightconfig.json").write_text('{"typeCheckingMode": "standard"}')
    command = [sys.executable, "-m", *CHECKERS[checker], "use.py"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    rejected = {int(line) for line in re.findall(r"use\.py:(\d+):.* error:", said)}
    wrong = {n for n, line in enumerate(SOURCE.splitlines(), 1) if line.endswith("# wrong")}
    assert rejected == wrong, said
