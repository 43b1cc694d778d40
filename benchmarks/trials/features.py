"""Schedules, selections and progress."""

import statistics
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy.orm import Session

from benchmarks.apps.models import User, remind
from benchmarks.apps.plain import app, report_progress
from benchmarks.events import now
from benchmarks.lab import Lab
from benchmarks.server import connect
from benchmarks.trial import Failed, Figures, percentiles
from benchmarks.trials.backdrops import REMINDERS_EACH, future_jobs
from benchmarks.trials.orm import orm_session
from benchmarks.workers import dbqueue_worker

PERIOD = 4  # seconds between a schedule's ticks


def schedules(lab: Lab) -> Figures:
    """From a tick's time to its job's first line. The first ticks may overlap the start-up."""
    count = lab.size(10_000)
    env = {"BENCH_SCHEDULES": str(count), "BENCH_PERIOD": str(PERIOD)}
    with lab.database() as url, dbqueue_worker(url, "schedules", env=env) as worker:
        worker.wait_for("late")
        time.sleep(PERIOD)  # cheaper for the worker than being watched
        second_ticks = worker.wait_for("late", 2 * count)[count : 2 * count]
    return percentiles(late * 1000 for late, _ in second_ticks)


def selections(lab: Lab) -> Figures:
    """Cancel, or move, the ten reminders about one user among a million, and commit."""
    later = datetime.now(UTC) + timedelta(days=30)
    with lab.database(future_jobs) as url, orm_session(url) as session:
        return {
            "cancel_ms": _median_ms(session, range(1, 6), lambda jobs: jobs.cancel()),
            "move_ms": _median_ms(session, range(6, 11), lambda jobs: jobs.reschedule(later)),
        }


def _median_ms(session: Session, user_ids: range, act: Callable[[Any], int]) -> float:
    times = []
    for user_id in user_ids:
        user = session.get_one(User, user_id)
        started = now()
        changed = act(app.jobs(session, name=remind, about=user))
        session.commit()
        times.append((now() - started) * 1000)
        if changed != REMINDERS_EACH:
            raise Failed(f"{changed} jobs were changed, not {REMINDERS_EACH}")
    return statistics.median(times)


def progress(lab: Lab) -> Figures:
    calls = lab.size(2_000_000)
    with lab.database() as url, connect(url) as db:
        report_progress.enqueue(db, calls)
        with dbqueue_worker(url) as worker:
            return {"us": worker.wait_for("seconds")[0].value / calls * 1e6}
