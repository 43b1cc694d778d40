"""dbqueue's producers."""

import asyncio
import multiprocessing
import time
from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from benchmarks import method
from benchmarks.apps.plain import app, mark, noop
from benchmarks.events import GAP, now
from benchmarks.lab import Lab
from benchmarks.server import Connection, connect, scalar, with_parts
from benchmarks.trial import Failed, Figures
from benchmarks.trials.drain import Load
from benchmarks.workers import dbqueue_worker

CLIENTS = 16
FLUSH_MICROSECONDS = 2000
PLAIN_TABLE = "CREATE TABLE plain (id bigserial PRIMARY KEY, i integer)"


@dataclass(frozen=True)
class Enqueue:
    jobs: int
    load: Load
    stored: float = 1  # the share of the calls that must end as rows

    def __call__(self, lab: Lab) -> Figures:
        jobs = lab.size(self.jobs)
        with lab.database() as url, connect(url) as db:
            db.execute("CHECKPOINT")
            with lab.server.spending(jobs) as spent:
                started = now()
                self.load(db, jobs)
                seconds = now() - started
            _check_stored(db, int(jobs * self.stored))
        return {"rate": jobs / seconds} | spent


def _check_stored(db: Connection, jobs: int) -> None:
    if (stored := scalar(db, "SELECT count(*) FROM dbqueue.jobs")) != jobs:
        raise Failed(f"{stored:,} jobs were stored, not {jobs:,}")


def one_by_one(db: Connection, jobs: int) -> None:
    for i in range(jobs):
        noop.enqueue(db, i)  # commits, as the connection is in autocommit


@dataclass(frozen=True)
class AsyncEnqueue:
    """Through an AsyncSession on asyncpg."""

    jobs: int
    per_commit: int

    def __call__(self, lab: Lab) -> Figures:
        jobs = lab.size(self.jobs)
        with lab.database() as url, connect(url) as db:
            seconds = asyncio.run(self._send(url, jobs))
            _check_stored(db, jobs)
        return {"rate": jobs / seconds}

    async def _send(self, url: str, jobs: int) -> float:
        engine = create_async_engine(with_parts(url, drivername="postgresql+asyncpg"))
        async with AsyncSession(engine) as session:
            await session.connection()
            started = now()
            for first in range(0, jobs, self.per_commit):
                if self.per_commit == 1:
                    await noop.aenqueue(session, first)
                else:
                    numbers = range(first, min(first + self.per_commit, jobs))
                    await app.aenqueue_all(session, map(noop.call, numbers))
                await session.commit()
            seconds = now() - started
        await engine.dispose()
        return seconds


def latency(lab: Lab) -> Figures:
    with lab.database() as url, connect(url) as db, dbqueue_worker(url) as worker:

        def send(jobs: int) -> list[float]:
            sent = []
            for i in range(jobs):
                time.sleep(GAP)
                sent.append(now())
                mark.enqueue(db, i)
            return sent

        return method.time_wake_ups(worker, send, lab.size(method.WAKE_UPS))


def write_job(db: Connection, i: int) -> None:
    noop.enqueue(db, i)


def write_row(db: Connection, i: int) -> None:
    db.execute("INSERT INTO plain (i) VALUES (%s) RETURNING id", [i]).fetchone()


def plain_rows(lab: Lab) -> Figures:
    """The least that a commit through psycopg can cost."""
    rows = lab.size(method.SINGLE_JOBS)
    with lab.database() as url, connect(url) as db:
        db.execute(PLAIN_TABLE)
        db.execute("CHECKPOINT")
        started = now()
        for i in range(rows):
            write_row(db, i)
        return {"rate": rows / (now() - started)}


@dataclass(frozen=True)
class Crowd:
    """Many clients commit at once on a slow disk, while a worker listens and runs their jobs."""

    write: Callable[[Connection, int], None]
    seconds: float = 2

    def __call__(self, lab: Lab) -> Figures:
        with lab.database() as url, connect(url) as db:
            db.execute(PLAIN_TABLE)
            for setting in (f"commit_delay = {FLUSH_MICROSECONDS}", "commit_siblings = 0"):
                db.execute(f"ALTER DATABASE {db.info.dbname} SET {setting}")
            # Processes, since threads would queue for the interpreter and not for the disk.
            with dbqueue_worker(url), multiprocessing.get_context("fork").Pool(CLIENTS) as pool:
                commits = pool.starmap(self._client, [(url, now() + 0.7)] * CLIENTS, chunksize=1)
                pool.close()
                pool.join()
        return {"rate": sum(commits) / self.seconds}

    def _client(self, url: str, start: float) -> int:
        with connect(url) as db:
            self.write(db, -1)
            db.autocommit = False
            time.sleep(max(0, start - now()))
            commits = 0
            while now() < start + self.seconds:
                self.write(db, commits)
                db.commit()
                commits += 1
        return commits
