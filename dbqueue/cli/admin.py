"""What the admin commands work with."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import NullPool, create_engine
from sqlalchemy.orm import Session

from dbqueue.app import App
from dbqueue.cli.options import target
from dbqueue.store.reports import Reader
from dbqueue.store.version import require_schema


@dataclass(frozen=True)
class Admin:
    app: App  # the user's, or else one that declares nothing
    knows_jobs: bool
    conninfo: str
    db: Reader

    @contextmanager
    def session(self) -> Iterator[Session]:
        """One transaction, in which model arguments can be loaded and enqueue hooks can write."""
        arguments = {**conninfo_to_dict(self.conninfo), "prepare_threshold": None}
        engine = create_engine("postgresql+psycopg://", connect_args=arguments, poolclass=NullPool)
        with Session(engine) as session, session.begin():
            yield session


@contextmanager
def connected(flags: Mapping[str, Any]) -> Iterator[Admin]:
    on = target(flags)
    app = on.app or App()
    app.database, app.schema = on.conninfo, on.schema  # the flags beat what the app says
    with Reader(on.conninfo, on.schema, "dbqueue command") as db:
        require_schema(db)
        yield Admin(app, on.app is not None, on.conninfo, db)
