"""Big tables that other work runs in front of."""

from benchmarks.apps.limits import hold_key
from benchmarks.apps.models import User, remind
from benchmarks.lab import Lab
from benchmarks.server import connect, scalar
from benchmarks.trials.drain import each
from benchmarks.trials.orm import add_users, orm_session
from benchmarks.workers import dbqueue_worker

FUTURE_JOBS = 1_000_000
REMINDERS_EACH = 10
_SAMPLE_ID = 987_654_321


def future_jobs(lab: Lab, url: str) -> None:
    """Reminders over the next year, ten for each user, all more urgent than the jobs due now."""
    jobs = lab.size(FUTURE_JOBS)
    users = jobs // REMINDERS_EACH
    with orm_session(url) as session:
        add_users(session, users)
        session.add(sample := User(id=_SAMPLE_ID))
        remind.set(wait=86_400, priority=-1).enqueue(session, sample)
        session.commit()
    with connect(url) as db:  # copies of that real job, each about another user
        db.execute(f"""
            INSERT INTO dbqueue.jobs (name, args, about, priority, state, notify, run_at)
            SELECT name, replace(args::text, '{_SAMPLE_ID}', person)::json,
                   ARRAY[replace(about[1], '{_SAMPLE_ID}', person)], priority, state, false,
                   run_at + interval '364 days' * n / {jobs}
            FROM dbqueue.jobs, generate_series(1, {jobs}) AS n,
                 LATERAL (SELECT (n % {users} + 1)::text) AS _ (person)""")


def finished_jobs(lab: Lab, url: str) -> None:
    """Five million successes over the last six days: none is old enough to be pruned."""
    jobs = lab.size(5_000_000)
    with connect(url) as db:
        db.execute(f"""
            INSERT INTO dbqueue.finished_jobs (id, run_at, enqueued_at, started_at, finished_at,
                                               priority, attempts, state, queue, name, args)
            SELECT n, at, at, at, at, 0, 1, 'succeeded', 'default', 'benchmarks.apps.plain.noop',
                   '{{"i":1}}'
            FROM generate_series(1, {jobs}) AS n,
                 LATERAL (SELECT now() - interval '6 days' * (1 - n / {jobs}::float)) AS _ (at)""")
        db.execute(f"SELECT setval(pg_get_serial_sequence('dbqueue.jobs', 'id'), {jobs})")


def parked_jobs(lab: Lab, url: str) -> None:
    """Half a million jobs that a real worker has parked behind one that never ends."""
    jobs = lab.size(500_000)
    blocked = "SELECT count(*) FROM dbqueue.jobs WHERE state = 'blocked'"
    with connect(url) as db:
        each(lambda _: hold_key.call(0))(db, jobs)
        with dbqueue_worker(url, "limits", ["--shutdown-timeout", "1"]) as worker:
            worker.wait_until(
                lambda: scalar(db, blocked) >= jobs - 1,
                lambda: f"{jobs - 1:,} jobs to be parked, of which {scalar(db, blocked):,} are",
                every=1,
            )
            worker.stop()  # hands the key's holder back, for the next worker to take
