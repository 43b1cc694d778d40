"""The signup email, and a reminder a year ahead that is moved or cancelled."""

from datetime import UTC, datetime, timedelta

from sqlalchemy.orm import Session

import dbqueue
from shop.jobs import app
from shop.models import Email, User

YEAR = timedelta(days=365)


@app.job(queue="high")
def welcome(user: User) -> None:
    dbqueue.current().session.add(Email(recipient=user.email, text="Welcome to the shop."))


@app.job
def remind(user: User) -> None:
    dbqueue.current().session.add(Email(recipient=user.email, text="It has been a year."))


def sign_up(session: Session, email: str) -> User:
    user = User(email=email)
    session.add(user)
    welcome.enqueue(session, user)
    remind.set(wait=YEAR).enqueue(session, user)
    return user


def postpone_reminder(session: Session, user: User) -> None:
    app.jobs(session, name=remind, about=user).reschedule(datetime.now(UTC) + YEAR)


def cancel_reminder(session: Session, user: User) -> None:
    app.jobs(session, name=remind, about=user).cancel()
