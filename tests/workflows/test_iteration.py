import itertools
import threading
from datetime import date
from uuid import UUID

import pytest
import sqlalchemy as sa
from sqlalchemy import select, text
from sqlalchemy.orm import sessionmaker

import dbqueue
from tests.support import eventually
from tests.workflows.marks import AGAIN, Mark, amark, fail_once, mark

TEN = [str(n) for n in range(10)]


async def async_range(n):
    for each in range(n):
        yield each


def test_a_later_attempt_resumes_by_position(app, engine, run, marks):
    seen = []

    @app.job(retry=AGAIN)
    def job() -> None:
        for n in dbqueue.current().iterate("numbers", iter(range(10)), chunk=3):
            seen.append(n)
            mark(n)
            if n == 7:
                fail_once()

    job.enqueue(engine)
    run(), run()
    assert (marks(), seen) == (TEN, [*range(8), *range(6, 10)])


@pytest.mark.parametrize("source", [range, async_range])
def test_so_does_an_async_job(app, engine, run, marks, source):
    @app.job(retry=AGAIN)
    async def job() -> None:
        async for n in dbqueue.current().iterate("numbers", source(10), chunk=3):
            amark(n)
            if n == 7:
                fail_once()

    job.enqueue(engine)
    run(), run()
    assert marks() == TEN


@pytest.mark.parametrize("is_async", [False, True])
def test_a_select_resumes_by_key_though_its_rows_drop_out(app, engine, run, marks, sql, is_async):
    sql("INSERT INTO marks (text) SELECT 'new' FROM generate_series(1, 10)")
    new = select(Mark).where(Mark.text == "new")

    def visit(row):
        row.text += " and done"
        if row.id == 8:
            fail_once()

    @app.job(retry=AGAIN)
    def plain() -> None:
        for row in dbqueue.current().iterate("rows", new, chunk=3):
            visit(row)

    @app.job(retry=AGAIN)
    async def awaiting() -> None:
        async for row in dbqueue.current().iterate("rows", new, chunk=3):
            visit(row)

    (awaiting if is_async else plain).enqueue(engine)
    run(), run()
    assert marks() == ["new and done"] * 10


def test_a_key_may_have_several_columns_of_any_type(app, engine, work, marks):
    keys = sa.Column("a", sa.Uuid, primary_key=True), sa.Column("b", sa.Date, primary_key=True)
    table = sa.Table("pairs", sa.MetaData(), *keys, sa.Column("n", sa.Integer))
    table.create(engine)
    with engine.begin() as connection:
        rows = [{"a": UUID(int=n // 4), "b": date(2030, 1, n % 4 + 1), "n": n} for n in range(10)]
        connection.execute(table.insert(), rows[::-1])

    @app.job(retry=AGAIN)
    def job() -> None:
        for _, n in dbqueue.current().iterate("rows", select(table.c.b, table.c.n), chunk=3):
            mark(n)
            if n == 7:
                fail_once()

    job.enqueue(engine)
    work()
    assert marks() == TEN


def test_a_finished_iteration_is_skipped(app, engine, work, marks):
    @app.job(retry=AGAIN)
    def job() -> None:
        for n in dbqueue.current().iterate("numbers", range(10), chunk=4):
            mark(n)
        fail_once()

    job.enqueue(engine)
    work()
    assert marks() == TEN


def test_the_source_is_not_read_ahead_and_a_second_loop_goes_on(app, engine, work, marks):
    @app.job
    def job() -> None:
        groups = dbqueue.current().iterate("groups", itertools.groupby("aabbc"))
        for _, group in groups:
            mark("".join(group))
            break
        for _, group in groups:
            mark("".join(group))

    job.enqueue(engine)
    work()
    assert marks() == ["aa", "bb", "c"]


def test_a_shutdown_requeues_at_the_next_chunk_for_free(app, engine, work, marks):
    @app.job
    def job() -> None:
        job = dbqueue.current()
        for n in job.iterate("numbers", range(10), chunk=3):
            mark(n)
            if n == 4:
                reached.set()
                eventually(lambda: job.stopping)

    reached = threading.Event()
    ref = job.enqueue(engine)
    with dbqueue.Worker(app):
        assert reached.wait(30)
    stored = app.get(engine, ref)
    assert (stored.state, stored.attempts, stored.progress[:2]) == ("ready", 0, (6, 10))
    assert marks() == TEN[:6]
    work()
    assert marks() == TEN


def test_a_rollback_that_takes_earlier_items_along_fails_the_attempt(app, engine, work, marks):
    @app.job
    def job(nested: bool) -> None:
        job = dbqueue.current()
        for n in job.iterate("numbers", range(3)):
            undoable = job.session.begin_nested() if nested else job.session
            mark(n)
            if n == 1:
                undoable.rollback()
            elif nested:
                undoable.commit()

    careless = job.enqueue(engine, nested=False)
    job.enqueue(engine, nested=True)
    work()
    assert "begin_nested" in app.get(engine, careless).errors[0].message
    assert marks() == ["0", "2"]


@pytest.mark.parametrize("source", [range(1, 11), select(Mark.id).where(Mark.text == "old")])
def test_the_position_follows_the_jobs_own_commits(app, engine, work, marks, sql, source):
    sql("INSERT INTO marks (text) SELECT 'old' FROM generate_series(1, 10)")

    @app.job(retry=AGAIN)
    def job() -> None:
        job = dbqueue.current()
        for n in job.iterate("numbers", source, chunk=6):
            if n == 9:
                fail_once()
            with job.session.begin():
                mark(n - 1)

    job.enqueue(engine)
    work()
    assert marks()[10:] == TEN


def test_a_savepoint_does_not_end_the_chunk(app, engine, work, marks):
    @app.job
    def job() -> None:
        job = dbqueue.current()
        for n in job.iterate("numbers", [2, 1, 0]):
            with job.session.begin_nested():
                mark(2 // n)

    job.enqueue(engine)
    work()
    assert marks() == []


def test_sources_that_cannot_be_resumed_are_refused(app, engine, work):
    @app.job
    def job() -> None:
        job = dbqueue.current()
        sources = [
            {1, 2},
            7,
            select(Mark).order_by(Mark.text),
            select(Mark).limit(5),
            select(Mark.text).distinct(),
            select(sa.func.now()),
            job.session.query(Mark),
            job.session.scalars(select(Mark)),
        ]
        for n, source in enumerate(sources):
            with pytest.raises(dbqueue.Error):
                job.iterate(str(n), source)
        with pytest.raises(TypeError, match="plain `for`"):
            aiter(job.iterate("list", []))

    ref = job.enqueue(engine)
    work()
    assert app.get(engine, ref).errors == []


def test_progress_is_live_and_the_last_report_stays(app, engine):
    def shown():
        return app.get(engine, ref).progress

    @app.job
    def job() -> None:
        job = dbqueue.current()
        job.progress(1, 4, "nul \0 inside")
        eventually(lambda: shown() == (1, 4, "nul \ufffd inside"))
        for n in job.iterate("own figures", range(3)):
            job.progress(n / 2, float("nan"))

    ref = job.enqueue(engine)
    with dbqueue.Worker(app):
        ref.wait(30)
    assert shown() == (1, None, None)


def test_progress_is_saved_from_async_jobs_too(app, engine, run):
    @app.job
    async def job() -> int:
        for n in range(100_000):
            dbqueue.current().progress(n + 1)
        return 0

    ref = job.enqueue(engine)
    run()
    assert app.get(engine, ref).progress == (100_000, None, None)


@pytest.mark.parametrize("keep", [0, 3600])
def test_progress_does_not_fail_a_repeatable_read_job(app, engine, work, marks, sql, keep):
    app.sessionmaker = sessionmaker(engine.execution_options(isolation_level="REPEATABLE READ"))

    def report(n):
        dbqueue.current().progress(n)
        eventually(lambda: sql("SELECT done FROM dbqueue.progress") == [(n,)])

    @app.job
    def job() -> None:
        report(1)
        dbqueue.current().session.execute(text("INSERT INTO marks (text) VALUES ('done')"))
        report(2)

    job.enqueue(engine)
    work(keep_finished=keep)
    assert marks() == ["done"]


def test_an_open_delete_of_a_reporting_job_holds_up_no_other(app, note, engine):
    over = threading.Event()

    @app.job
    def job() -> None:
        for n in itertools.takewhile(lambda _: not over.wait(0.01), itertools.count()):
            dbqueue.current().progress(n)

    def has_moved(ref):
        return (progress := app.get(engine, ref).progress) and progress.done > 30

    first = job.enqueue(engine)
    with dbqueue.Worker(app), engine.connect() as caller:
        try:
            eventually(lambda: app.get(engine, first).progress)
            app.jobs(caller, id=first).delete()
            second = job.enqueue(engine)
            eventually(lambda: has_moved(second), timeout=10)
        finally:
            over.set()
