"""Jobs that SIGKILL their own process, under a real supervisor."""

import pytest

from tests.support import eventually

JOBS = """
    import os
    import signal
    from pathlib import Path

    from sqlalchemy import text

    INSERT = text("INSERT INTO marks (text) VALUES (:text)")

    def die_once(place):
        if not Path(place).exists():
            Path(place).touch()
            os.kill(os.getpid(), signal.SIGKILL)

    def write(what: str, then_die: bool = False) -> str:
        dbqueue.current().session.execute(INSERT, {"text": what})
        if then_die:
            die_once(what)
        return what

    note = app.job(write)

    @app.job
    def steps() -> list[str]:
        step = dbqueue.current().step
        results = [step("a", write, "a"), step("b", write, "b", then_die=True)]
        die_once("after the steps")
        return results

    @app.job
    async def numbers() -> None:
        job = dbqueue.current()
        async for n in job.iterate("numbers", range(10), chunk=3):
            await job.async_session.execute(INSERT, {"text": str(n)})
            if n in (4, 9):
                die_once(str(n))

    @app.job
    def fan_out() -> None:
        session = dbqueue.current().session
        members = [note.call("member"), note.call("dying member", then_die=True)]
        batch = app.batch(session, members, on_success=note.call("callback"))
        note.set(after=batch).enqueue(session, "child")
        die_once("before the commit")
"""


@pytest.fixture
def jobs(project, app):
    project.jobs(JOBS, "keep_finished = 0")
    project.start("work")
    return project.load()


def test_steps_survive_a_kill_inside_and_after_them(jobs, engine, marks):
    ref = jobs.steps.enqueue(engine)
    assert ref.wait(60) == marks() == ["a", "b"]
    assert [error.type for error in jobs.app.get(engine, ref).errors] == ["Crashed"] * 2


def test_an_iteration_survives_kills(jobs, engine, marks, project):
    jobs.numbers.enqueue(engine).wait(60)
    assert marks() == [str(n) for n in range(10)]
    assert (project.folder / "9").exists()


def test_a_batch_and_its_child_survive_kills(jobs, engine, marks, sql):
    jobs.fan_out.enqueue(engine)
    eventually(lambda: len(marks()) >= 4 and not sql("SELECT id FROM dbqueue.jobs"), 60)
    assert sorted(marks()[:2]) == ["dying member", "member"]
    assert sorted(marks()[2:]) == ["callback", "child"]
