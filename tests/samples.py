"""Runs the Python samples of one Markdown page, in order, as a user's module.

- Each ```python block runs in one namespace, which starts with the names of `PRELUDE`.
- A block may use `await` at its top level.
- A block whose first line is like `# shop/jobs.py` is saved under that name and imported.
- `<!-- test`, some lines of code, `-->` is a block that readers do not see: for stubs and asserts.
- `<!-- not run: the reason -->` on the line before a block has it only compiled.
- pytest runs the page's `test_...` functions afterwards.
"""

import ast
import asyncio
import importlib.util
import inspect
import os
import re
import sys
import textwrap
from pathlib import Path
from types import ModuleType

PRELUDE = """
import os
from datetime import UTC, datetime, timedelta
from unittest.mock import MagicMock

from sqlalchemy import ForeignKey, create_engine, make_url, select, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

import dbqueue

DATABASE_URL = os.environ["DATABASE_URL"]
app = dbqueue.App()
engine = create_engine(make_url(DATABASE_URL).set(drivername="postgresql+psycopg"))
async_engine = create_async_engine(engine.url)
session = Session(engine, expire_on_commit=False)
async_session = AsyncSession(async_engine, expire_on_commit=False)
mailer = MagicMock()

class Base(DeclarativeBase):
    pass

class User(Base):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(default="user@example.com")
    account_id: Mapped[int] = mapped_column(default=1)

class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(default="user@example.com")
    total: Mapped[int] = mapped_column(default=0)
    receipt_sent: Mapped[bool] = mapped_column(default=False)

Base.metadata.create_all(engine)
user, order = User(), Order()
session.add_all([user, order])
session.commit()

def run_jobs(until=None):
    "Runs the due jobs in this thread, commits, and returns their records. Raises a job's error."
    with Session(engine) as own:
        session.commit()
        try:
            return dbqueue.testing.drain(app, own, until)
        finally:
            own.commit()
            session.expire_all()
"""

_BLOCK = re.compile(
    r"^(?P<skip> *<!-- not run: [^\n]+ -->\n+)? *```python\n(?P<shown>.*?)^ *```"
    r"|^<!-- test\n(?P<hidden>.*?)^-->",
    re.MULTILINE | re.DOTALL,
)


def blocks(page):
    """Each block's code, the number of lines above it, and whether it is to run."""
    text = page.read_text()
    for match in _BLOCK.finditer(text):
        kind = "hidden" if match["shown"] is None else "shown"
        yield (
            textwrap.dedent(match[kind]),
            text.count("\n", 0, match.start(kind)),
            not match["skip"],
        )


def run_page(page):
    """Returns the page's namespace. The current folder must be an empty one."""
    sys.path.insert(0, os.getcwd())
    module = sys.modules["sample"] = ModuleType("sample")
    names = vars(module)
    exec(PRELUDE, names)
    with asyncio.Runner() as runner:
        for source, above, runs in blocks(page):
            code = compile("\n" * above + source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if not runs:
                continue
            if named := re.match(r"# ([\w/]+)\.py\n", source):
                _import_as(named[1], source, names)
            elif inspect.iscoroutine(waiting := eval(code, names)):
                runner.run(waiting)
        runner.run(_close(names))
    return names


def _import_as(path, source, names):
    file = Path(f"{path}.py")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(source)
    importlib.invalidate_caches()
    spec = importlib.util.find_spec(path.replace("/", "."))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    vars(module).update(_public(names))
    spec.loader.exec_module(module)
    names.update(_public(vars(module)))


def _public(names):
    return {name: value for name, value in names.items() if not name.startswith("__")}


async def _close(names):
    names["session"].close()
    await names["async_session"].close()
    await names["async_engine"].dispose()
