"""`ref.wait` behind PgBouncer in transaction mode, where no notification arrives."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import dbqueue
from dbqueue import migrate
from tests.support import eventually


def inverse(n: int) -> float:
    return 1 / n


@pytest.fixture
def app(pooled_url):
    migrate.apply(pooled_url)
    return dbqueue.App(pooled_url, retry=dbqueue.Retry(attempts=1))


@pytest.fixture
def db(pooled_url):
    with psycopg.connect(pooled_url, autocommit=True, prepare_threshold=None) as connection:
        yield connection


@pytest.mark.parametrize("direct", [False, True])
def test_waits_that_began_before_the_work_get_results_and_failures(
    app, db, work, direct, empty_url, monkeypatch
):
    if direct:
        monkeypatch.setenv("DBQUEUE_DIRECT_URL", empty_url)
    job = app.job(inverse)
    half, quarter, broken = (job.enqueue(db, n) for n in (2, 4, 0))
    with ThreadPoolExecutor() as pool:
        results = [pool.submit(half.wait, 60), pool.submit(asyncio.run, quarter.wait_async(60))]
        failure = pool.submit(broken.wait, 60)
        eventually(lambda: db.execute("SELECT FROM dbqueue.waiters").rowcount == 3)
        work(app)
    assert [each.result() for each in results] == [0.5, 0.25]
    with pytest.raises(dbqueue.JobFailed, match="ZeroDivisionError"):
        failure.result()


def test_a_wait_times_out_and_does_not_listen_on_the_poolers_connection(app, db):
    with pytest.raises(dbqueue.Timeout, match="still ready"):
        app.job(inverse).enqueue(db, 1).wait(0.5)
    assert db.execute("SELECT pg_listening_channels()").fetchall() == []
