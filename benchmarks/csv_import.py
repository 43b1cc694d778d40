"""The shop example's CSV import at full size, killed three times on its way."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks.events import now
from benchmarks.lab import Lab
from benchmarks.row import Figure, Row, under
from benchmarks.server import connect, scalar
from benchmarks.trial import Failed, Figures, Trial
from benchmarks.workers import ROOT, environment, running
from dbqueue import App, Call

SHOP = ROOT / "examples" / "shop"
LINES = 2_000_000
# As shares of the file. The last process does the most, which gives a leak the time to show.
KILLS = (0.1, 0.2, 0.3)
EARLY, LATE = 0.4, 0.9


def killed_import(lab: Lab) -> Figures:
    lines = max(lab.size(LINES), 200_000)  # fewer could be done between two reports of progress
    with lab.database() as url, connect(url) as db, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "products.csv")
        with path.open("w") as file:
            file.write("sku,name,price\n")
            file.writelines(f"S{n:08},Thing,1.50\n" for n in range(lines))
        env = {"DATABASE_URL": url, "DBQUEUE_DATABASE_URL": url, "PYTHONPATH": str(SHOP)}
        migrate = [sys.executable, "-m", "alembic", "upgrade", "head"]
        subprocess.run(migrate, cwd=SHOP, env=environment(env), check=True)
        App().enqueue_all(db, [Call("shop.csv_import.import_products", {"path": str(path)})])

        work = [sys.executable, "-m", "dbqueue", "work", "--app", "shop.jobs"]
        with running(work, env, processes=0) as worker:

            def process_at(share: float) -> int:
                """The process that runs the import, once it has itself come this far."""
                sql = """
                    SELECT max(pid) FROM dbqueue.workers
                    JOIN dbqueue.jobs ON worker_id = workers.id AND state = 'running'
                    JOIN dbqueue.checkpoints ON job_id = jobs.id AND saved_at > jobs.started_at
                    JOIN dbqueue.progress USING (job_id)
                    WHERE done >= total * %s AND pid <> ALL (%s)
                """
                worker.wait_until(
                    lambda: scalar(db, sql, share, killed), lambda: f"{share:.0%} of it", 0.02
                )
                pid: int = scalar(db, sql, share, killed)
                return pid

            killed: list[int] = []
            began = now()
            for share in KILLS:
                killed.append(process_at(share))
                os.kill(killed[-1], signal.SIGKILL)
            early, late = (psutil.Process(process_at(at)).memory_info().rss for at in (EARLY, LATE))
            ended = worker.wait_until(
                lambda: scalar(db, "SELECT count(*) FROM dbqueue.finished_jobs"),
                lambda: "the import's end",
                every=0.1,
            )
        counts = scalar(db, "SELECT ARRAY[count(*), count(DISTINCT sku)] FROM products")
    if counts != [lines, lines]:
        raise Failed(f"{lines:,} lines became {counts[0]:,} rows, {counts[1]:,} of them different")
    return {"rate": lines / (ended - began), "rss_mb": late / 1e6, "growth": late / early}


IMPORT = Trial("csv-import", killed_import, once=True)
ROWS = [
    Row("csv-import", "Import 2,000,000 CSV rows, each once, through three kills", Figure(IMPORT)),
    Row("csv-import", "The import's RSS near its end", Figure(IMPORT, "rss_mb"), unit=" MB"),
    Row(
        "csv-import",
        "The import's RSS at 90% of the file, over that at 40%",
        Figure(IMPORT, "growth"),
        target=under(1.1),
        unit="x",
    ),
]
