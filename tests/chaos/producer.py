"""Enqueues every kind of job, and commits or rolls back."""

import itertools
import threading
import time

from sqlalchemy import create_engine, make_url, text
from sqlalchemy.exc import DBAPIError

from tests.chaos import jobs

TABLES = """
    CREATE TABLE promises (round integer PRIMARY KEY, ids bigint[], effects text[]);
    CREATE TABLE effects (round integer, what text);
    CREATE INDEX ON effects (round);
    CREATE TABLE spans (key integer, began timestamptz, ended timestamptz);
    CREATE TABLE unread (key integer);
    CREATE TABLE ticks (at timestamptz)
"""
INTERVAL = 0.25


class Producer(threading.Thread):
    """Each round is a transaction, which also records what its jobs are to bring about."""

    def __init__(self, url, random, rate):
        super().__init__(daemon=True)
        self.acknowledged = set()  # the rounds whose commit returned
        self.jobs = 0
        self.rollbacks = 0
        self.done = threading.Event()
        self._engine = create_engine(make_url(url).set(drivername="postgresql+psycopg"))
        self._random = random
        self._bulk = round(rate * INTERVAL)

    def run(self):
        due = time.monotonic()
        for round in itertools.count():
            try:
                self._roll_back(round) if self._random.random() < 0.1 else self._commit(round)
            except DBAPIError:  # it may have committed or not, and `promises` will tell
                self._engine.dispose()
            due = max(due + INTERVAL, time.monotonic() - 5)
            if self.done.wait(due - time.monotonic()):
                return self._engine.dispose()

    def _roll_back(self, round):
        with self._engine.connect() as db:
            first, *_ = jobs.app.enqueue_all(db, [jobs.doomed.call(round)] * 20)
            jobs.doomed.set(after=[first]).enqueue(db, round)
            jobs.app.batch(db, [], on_finish=jobs.doomed.call(round))
            jobs.digest.enqueue(db, self._random.randrange(3))
            time.sleep(0.05)  # for workers to take them, if they could
            db.rollback()
        self.rollbacks += 1

    def _commit(self, round):
        with self._engine.begin() as db:
            calls, effects = self._independent_jobs(round)
            refs = jobs.app.enqueue_all(db, calls)
            effects += self._workflow(db, round)
            key = self._random.randrange(3)
            db.execute(text("INSERT INTO unread VALUES (:key)"), {"key": key})
            jobs.digest.enqueue(db, key)
            promise = {"round": round, "ids": [ref.id for ref in refs], "effects": effects}
            db.execute(text("INSERT INTO promises VALUES (:round, :ids, :effects)"), promise)
        self.acknowledged.add(round)
        self.jobs += len(refs)

    def _independent_jobs(self, round):
        calls = [job.call(round) for job in (jobs.flaky, jobs.relay, jobs.resumable)]
        effects = ["flaky", "relayed", *jobs.STEPS, *jobs.ITEMS]
        writers = {jobs.write: 5, jobs.write_async: 2, jobs.slow: 3, jobs.limited: 4}
        for job, count in writers.items():
            key = [self._random.randrange(3)] if job is jobs.limited else []
            for number in range(count):
                effects.append(f"{job.__name__} {number}")
                calls.append(job.call(round, effects[-1], *key))
        effects.append("delayed")
        calls.append(jobs.write.set(wait=self._random.random()).call(round, "delayed"))
        if len(self.acknowledged) % 48 == 0:
            calls += [jobs.metered.call()] * (jobs.RATE + 10)
        return calls + [jobs.nothing.call()] * self._bulk, effects

    def _workflow(self, db, round):
        """A batch with callbacks, and a child of that batch and of a job."""
        callbacks = {
            name: jobs.follower.call(round, name, jobs.MEMBERS)
            for name in ("on_success", "on_failure", "on_finish")
        }
        members = [jobs.write.call(round, member) for member in jobs.MEMBERS]
        parents = [
            jobs.app.batch(db, members, **callbacks),
            jobs.write.enqueue(db, round, "parent"),
        ]
        jobs.follower.set(after=parents).enqueue(db, round, "child", [*jobs.MEMBERS, "parent"])
        return [*jobs.MEMBERS, "on_success", "on_finish", "parent", "child"]
