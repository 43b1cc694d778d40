import subprocess
import sys
import zipfile

from tests.support import ROOT


def test_the_wheel_migrates_outside_the_checkout(tmp_path, empty_url):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"dbqueue/py.typed", "dbqueue/migrations/env.py"} <= set(archive.namelist())
        archive.extractall(tmp_path)
    script = "from dbqueue import migrate; print(migrate.apply(input()), migrate.scripts.FOLDER)"
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, input=empty_url, text=True
    )
    assert printed.strip() == f"True {tmp_path / 'dbqueue/migrations'}"


def test_the_work_command_starts_without_the_heavy_libraries():
    script = "import sys, dbqueue.cli.main, dbqueue.cli.work; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"sqlalchemy", "pydantic", "alembic", "rich", "starlette"}.isdisjoint(loaded)
