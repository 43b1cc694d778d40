"""The demo's scenes. Every figure that they print is read back from the database."""

import itertools
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Thread
from typing import Any

import click
from sqlalchemy import Engine, func, select
from sqlalchemy.orm import Session

import dbqueue
from dbqueue.cli.tour import shop
from dbqueue.cli.tour.shop import Order, app

BURST = 20_000
_PATIENCE = 60


def heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def say(text: str, **style: Any) -> None:
    click.secho(f"  {text}", **style)


def transactions(engine: Engine) -> dbqueue.JobRef[None]:
    heading("A job is a row in your own transaction")
    say("session.add(order); send_receipt.enqueue(session, order)", fg="cyan")
    refs = []
    for ending in (Session.commit, Session.rollback):
        with Session(engine) as session:
            order = Order(email="customer@example.com")
            session.add(order)
            refs.append(shop.send_receipt.enqueue(session, order))
            ending(session)
        job = app.get(engine, refs[-1])
        fate = f"is {job.state} on the queue {job.queue!r}" if job else "is gone, with its order"
        say(f"session.{ending.__name__}(): job {refs[-1].id} {fate}")
    return refs[0]


def retry(engine: Engine, receipt: dbqueue.JobRef[None]) -> None:
    heading("A worker runs it, and retries a job that fails")
    charge = shop.charge_card.enqueue(engine, cents=1999)
    with worker() as process:
        _finished(engine, receipt, process)
        job = _finished(engine, charge, process)
    with Session(engine) as session:
        sent = session.scalars(select(Order.receipt_sent)).one()
    say(f"The order has receipt_sent={sent}: that committed together with the job's completion.")
    say(f"Attempt {job.attempts} of charge_card returned {job.result!r}.")
    say(f"The error of attempt 1 is kept: {job.errors[0].type}: {job.errors[0].message}")


def burst(engine: Engine) -> None:
    heading(f"A burst of {BURST:,} jobs that do nothing")
    began = time.perf_counter()
    app.enqueue_all(engine, (shop.ping.call(n) for n in range(BURST)))
    say(f"Enqueued in {_speed(BURST, time.perf_counter() - began)}")
    with worker("--burst", "--log-level", "warning") as process:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_PATIENCE)
        if process.returncode != 0:
            raise click.ClickException("The demo's worker did not finish the burst.")
    done = dbqueue.finished_jobs.c
    span = select(func.count(), func.max(done.finished_at) - func.min(done.started_at))
    with engine.connect() as connection:
        count, taken = connection.execute(span.where(done.name == shop.ping.name)).one()
    say(f"Ran {count:,} in {_speed(count, taken.total_seconds())}, first start to last finish")


def traffic(engine: Engine, until: Callable[[], bool]) -> None:
    """Keep the dashboard busy."""
    with worker("--log-level", "critical", "--shutdown-timeout", "2"):
        for tick in itertools.takewhile(lambda _: not until(), itertools.count()):
            with Session(engine) as session, session.begin():
                orders = [Order(email="customer@example.com") for _ in range(random.randint(1, 5))]
                session.add_all(orders)
                app.enqueue_all(session, map(shop.send_receipt.call, orders))
                shop.call_webhook.enqueue(session, customer=tick)
                if tick % 10 == 0:
                    shop.charge_card.set(wait=20).enqueue(session, random.randint(500, 9000))
                if tick % 150 == 0:
                    reports = [shop.export_report.call(random.randint(20, 50)) for _ in range(6)]
                    app.batch(session, reports, name="Monthly reports")
            time.sleep(0.2)


@contextmanager
def worker(*flags: str) -> Iterator["subprocess.Popen[str]"]:
    """A real `dbqueue work`, whose log is shown indented."""
    command = ["dbqueue", "work", "--queues", "high,default", *flags]
    say(f"$ {' '.join(command)}", fg="cyan")
    with subprocess.Popen(
        [sys.executable, "-m", *command, "--app", shop.__name__],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        relay = Thread(target=_relay, args=(process,), daemon=True)
        relay.start()
        try:
            yield process
        finally:
            process.terminate()
            relay.join(_PATIENCE)
            process.kill()  # nothing to a worker that has ended


def _relay(process: "subprocess.Popen[str]") -> None:
    for line in process.stdout or ():
        say(f"  {line.rstrip()}", dim=True)


def _finished(
    engine: Engine, ref: dbqueue.JobRef[Any], process: "subprocess.Popen[str]"
) -> dbqueue.JobRecord:
    deadline = time.monotonic() + _PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        if (job := app.get(engine, ref)) and job.state == "succeeded":
            return job
        time.sleep(0.05)
    raise click.ClickException(f"The demo's worker did not finish job {ref.id}.")


def _speed(count: int, seconds: float) -> str:
    return f"{seconds:.2f} s ({count / seconds:,.0f} jobs/s)"
