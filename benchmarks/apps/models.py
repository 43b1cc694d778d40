"""Jobs that take a mapped instance."""

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from benchmarks import events
from benchmarks.apps.plain import app


class Base(DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True)
    visits: Mapped[int] = mapped_column(default=0)


@app.job
def visit(user: User) -> None:
    user.visits += 1
    events.count()


@app.job
def remind(user: User) -> None:
    events.count()
