"""Rows that jobs write, to show what was committed and how often."""

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import dbqueue


class Base(DeclarativeBase):
    pass


class Mark(Base):
    __tablename__ = "marks"
    id: Mapped[int] = mapped_column(primary_key=True)
    text: Mapped[str]


def mark(text):
    dbqueue.current().session.add(row := Mark(text=str(text)))
    return row


def amark(text):
    dbqueue.current().async_session.add(row := Mark(text=str(text)))
    return row


def fail_once():
    if dbqueue.current().attempt == 1:
        raise ZeroDivisionError


AGAIN = dbqueue.Retry(attempts=2, wait=0)
