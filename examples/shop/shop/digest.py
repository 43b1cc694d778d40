"""The nightly digest: one job for each user, and a report when all have ended."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import func, select

import dbqueue
from shop.jobs import app
from shop.models import Email, Order, User

STAFF = "staff@shop.example"


@app.job(queue="bulk")
def send_digests() -> None:
    job = dbqueue.current()
    until = job.scheduled_for or datetime.now(UTC)
    users = job.session.scalars(select(User).execution_options(yield_per=1000))
    # The batch commits with this job's completion, so a crash cannot send it twice.
    calls = (send_digest.call(user, until) for user in users)
    app.batch(job.session, calls, name="digest", on_finish=report.call())


@app.job(queue="bulk", retry=dbqueue.Retry(attempts=3))
def send_digest(user: User, until: datetime) -> None:
    session = dbqueue.current().session
    that_day = (Order.placed_at >= until - timedelta(days=1)) & (Order.placed_at < until)
    orders = session.scalar(select(func.count()).where(Order.user_id == user.id, that_day))
    session.add(Email(recipient=user.email, text=f"Your orders of the last day: {orders}."))


@app.job
def report() -> None:
    job = dbqueue.current()
    assert job.batch is not None
    status = job.batch.status(job.session)
    text = f"Digests: {status.finished} done, {status.failed} failed."
    job.session.add(Email(recipient=STAFF, text=text))


app.schedule("digest", "every day at 3am", send_digests.call())
