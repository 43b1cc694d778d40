import pytest

from tests.flow.stepped import SteppedWorker


@pytest.fixture
def stepped(app):
    """stepped() makes another worker that acts only when the test tells it to."""
    made = []

    def make():
        made.append(SteppedWorker(app))
        return made[-1]

    yield make
    for worker in made:
        worker.db.close()


@pytest.fixture(params=["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def isolated(request, engine):
    """The engine, at each isolation level."""
    return engine.execution_options(isolation_level=request.param)


@pytest.fixture
def states(sql):
    """states() lists the unfinished jobs in the order of their ids: each one's state."""
    return lambda: [state for (state,) in sql("SELECT state FROM dbqueue.jobs ORDER BY id")]


@pytest.fixture
def lock_waits(sql):
    """lock_waits() counts the transactions that are waiting for a lock."""
    query = """SELECT count(*) FROM pg_stat_activity
               WHERE datname = current_database() AND wait_event_type = 'Lock'"""
    return lambda: sql(query)[0][0]
