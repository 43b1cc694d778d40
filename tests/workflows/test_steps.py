import asyncio
from decimal import Decimal

import pytest
from sqlalchemy import select, text

import dbqueue
from tests.workflows.marks import AGAIN, Mark, amark, fail_once, mark


def run_twice(run):
    run()
    run()  # drain leaves a job that it has put off once


def test_a_later_attempt_gets_results_without_running_the_steps(app, engine, run, marks):
    def price(amount) -> Decimal:
        mark("price")
        return Decimal(amount)

    @app.job(retry=AGAIN)
    def job() -> None:
        step = dbqueue.current().step
        results = step("price", price, "1.10"), step("model", mark, "model").text
        mark(results)
        fail_once()

    job.enqueue(engine)
    run_twice(run)
    assert marks() == ["price", "model", "(Decimal('1.10'), 'model')"]


def test_an_async_job_takes_async_and_plain_steps(app, engine, run, marks):
    async def first() -> set[int]:
        amark("first")
        return {1}

    @app.job(retry=AGAIN)
    async def job() -> None:
        step = dbqueue.current().step
        amark([await step("first", first), (await step("second", mark, "second")).text])
        fail_once()

    job.enqueue(engine)
    run_twice(run)
    assert marks() == ["first", "second", "[{1}, 'second']"]


def test_a_failed_step_leaves_nothing_and_may_be_tried_again(app, engine, run, marks):
    def divide(by):
        mark(by)
        dbqueue.current().session.flush()
        return 1 / by

    @app.job
    def job() -> None:
        with pytest.raises(ZeroDivisionError):
            dbqueue.current().step("divide", divide, 0)
        dbqueue.current().step("divide", divide, 2)

    job.enqueue(engine)
    run()
    assert marks() == ["2"]


@pytest.mark.parametrize("statement", [None, "INSERT INTO marks (text) VALUES ('raw')"])
def test_a_step_is_refused_over_open_writes_but_not_reads(app, engine, run, marks, statement):
    @app.job
    def job() -> None:
        job = dbqueue.current()
        job.session.scalars(select(Mark)).all()
        job.step("after a read", mark, "step")
        job.session.execute(text(statement)) if statement else mark("pending")
        with pytest.raises(dbqueue.WrongValue, match="open writes"):
            job.step("after a write", mark, "refused")
        job.session.rollback()
        mark("end")

    job.enqueue(engine)
    run()
    assert marks() == ["step", "end"]


def test_an_unstorable_result_fails_only_where_it_is_used(app, engine, run, marks):
    @app.job(retry=AGAIN)
    def job() -> None:
        job = dbqueue.current()
        insert = text("INSERT INTO marks (text) VALUES ('once')")
        result = job.step("insert", job.session.execute, insert)
        fail_once()
        for use in (bool, str, list, lambda result: result.rowcount, lambda result: result == 1):
            with pytest.raises(dbqueue.ResultUnavailable, match="'insert'"):
                use(result)
        mark("end")

    job.enqueue(engine)
    run_twice(run)
    assert marks() == ["once", "end"]


def test_gathered_steps_do_not_commit_each_others_writes(app, engine, run, marks):
    async def write(text, by):
        await dbqueue.current().step(f"inside {text}", int)
        amark(text)
        await asyncio.sleep(0.01)
        return 1 / by

    @app.job
    async def job() -> None:
        step = dbqueue.current().step
        steps = step("a", write, "a", 1), step("b", write, "b", 0), step("c", write, "c", 1)
        await asyncio.gather(*steps, return_exceptions=True)

    job.enqueue(engine)
    run()
    assert marks() == ["a", "c"]


def test_steps_outlast_a_snooze_and_a_manual_retry(app, engine, work, marks):
    ends = [None, ZeroDivisionError(), dbqueue.Snooze(0)]

    @app.job
    def job() -> None:
        dbqueue.current().step("once", mark, "once")
        if end := ends.pop():
            raise end

    ref = job.enqueue(engine)
    work()
    app.jobs(engine, id=ref).retry()
    work()
    assert (app.get(engine, ref).state, marks()) == ("succeeded", ["once"])


def test_a_cancelled_job_commits_no_step(app, engine, work, marks):
    def cancel_and_write():
        app.jobs(engine, id=dbqueue.current().id).cancel()
        mark("refused")

    @app.job
    def job() -> None:
        dbqueue.current().step("step", cancel_and_write)

    ref = job.enqueue(engine)
    work()
    assert (app.get(engine, ref).state, marks()) == ("cancelled", [])


def test_slow_work_holds_no_transaction(app, engine, work, sql):
    sql("INSERT INTO marks (text) VALUES ('a'), ('b'), ('c')")

    def is_idle():
        return not dbqueue.current().session.in_transaction()

    @app.job
    def job() -> list[bool]:
        job = dbqueue.current()
        idle = [job.step("step", is_idle)]
        idle += [is_idle() for _ in job.iterate("list", [1])]
        return idle + [row.text and is_idle() for row in job.iterate("rows", select(Mark), 2)]

    ref = job.enqueue(engine)
    work()
    assert app.get(engine, ref).result == [True] * 5


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_mistakes_fail_the_attempt_with_the_fix(app, engine, work):
    @app.job
    def same_name() -> None:
        for _ in range(2):
            dbqueue.current().step("name", int)

    @app.job
    def async_step() -> None:
        dbqueue.current().step("name", asyncio.sleep, 0)

    @app.job
    async def not_awaited() -> None:
        dbqueue.current().step("name", int)

    fixes = {same_name: "a name of its own", async_step: "async def", not_awaited: "await job.step"}
    refs = {job.enqueue(engine): fix for job, fix in fixes.items()}
    work()
    for ref, fix in refs.items():
        assert fix in app.get(engine, ref).errors[0].message
