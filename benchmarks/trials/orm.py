"""dbqueue with SQLAlchemy's ORM, beside the same ORM work with no queue."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import Engine, create_engine, func, insert, select
from sqlalchemy.orm import Session

from benchmarks.apps.models import Base, User, visit
from benchmarks.apps.plain import app, noop
from benchmarks.events import now
from benchmarks.lab import Lab
from benchmarks.server import Connection, with_parts
from benchmarks.trial import Failed, Figures
from benchmarks.trials.drain import Drain

JOBS = 5_000


@contextmanager
def orm_engine(url: str) -> Iterator[Engine]:
    engine = create_engine(with_parts(url, drivername="postgresql+psycopg"))
    try:
        Base.metadata.create_all(engine)
        yield engine
    finally:
        engine.dispose()


@contextmanager
def orm_session(url: str) -> Iterator[Session]:
    with orm_engine(url) as engine, Session(engine) as session:
        yield session


def add_users(session: Session, count: int) -> None:
    numbers = select(func.generate_series(1, count))
    session.execute(insert(User).from_select(["id"], numbers))
    session.commit()


def update_in_jobs(lab: Lab) -> Figures:
    with lab.database() as url, orm_session(url) as session:

        def load(_: Connection, jobs: int) -> None:
            add_users(session, jobs)
            app.enqueue_all(session, map(visit.call, session.scalars(select(User)).all()))
            session.commit()

        figures = Drain(JOBS, load, app="models").at(lab, url)
        if wrong := session.scalar(select(func.count()).where(User.visits != 1)):
            raise Failed(f"{wrong:,} rows were not updated exactly once")
    return figures


def update_in_a_loop(lab: Lab) -> Figures:
    rows = lab.size(JOBS)
    with lab.database() as url, orm_engine(url) as engine:
        with Session(engine) as session:
            add_users(session, rows)
        started = now()
        for key in range(1, rows + 1):
            with Session(engine) as session, session.begin():
                session.get_one(User, key).visits += 1
        return {"rate": rows / (now() - started)}


def enqueue_in_a_session(lab: Lab) -> Figures:
    return _time_transactions(lab, lambda session, i: noop.enqueue(session, i))


def flush_in_a_session(lab: Lab) -> Figures:
    def add_and_flush(session: Session, i: int) -> None:
        session.add(User(visits=i))
        session.flush()

    return _time_transactions(lab, add_and_flush)


def _time_transactions(lab: Lab, write: Callable[[Session, int], object]) -> Figures:
    """One write a transaction, as in a request. The commit counts: dbqueue's trigger runs in it."""
    count = lab.size(JOBS)
    with lab.database() as url, orm_session(url) as session:
        with session.begin():
            write(session, -1)
        started = now()
        for i in range(count):
            with session.begin():
                write(session, i)
        return {"rate": count / (now() - started)}
