"""The demo's application, written as yours would be."""

import asyncio
import random
import time

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import dbqueue

app = dbqueue.App()


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str]
    receipt_sent: Mapped[bool] = mapped_column(default=False)


@app.job(name="send_receipt", queue="high")
def send_receipt(order: Order) -> None:
    order.receipt_sent = True  # commits together with the job's completion


@app.job(name="charge_card", retry=dbqueue.Retry(attempts=3, wait=0.5))
def charge_card(cents: int) -> str:
    if dbqueue.current().attempt == 1:
        raise ConnectionError("the bank did not answer")
    return f"charged {cents / 100:.2f}"


@app.job(name="ping")
def ping(n: int) -> None:
    pass


@app.job(name="call_webhook", retry=dbqueue.Retry(attempts=2, wait=3))
async def call_webhook(customer: int) -> None:
    await asyncio.sleep(random.uniform(0.05, 0.5))
    if customer % 25 == 0:
        raise ConnectionError(f"customer {customer}'s server answered 503")


@app.job(name="export_report", concurrency=dbqueue.Concurrency(2))
def export_report(pages: int) -> None:
    job = dbqueue.current()
    for page in range(pages):
        job.raise_if_stopping()
        time.sleep(0.2)
        job.progress(page + 1, pages)
