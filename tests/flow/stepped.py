"""A worker with no threads, so that a test can put its steps in any order."""

from dbqueue.running.run import Claim
from dbqueue.running.saving import save_outcomes
from dbqueue.running.verdicts import examine
from dbqueue.settings import Settings
from dbqueue.store import claiming, inline, limits, workers
from dbqueue.store.connection import Connection
from dbqueue.worker.admission import admit
from dbqueue.worker.lines import Lines
from dbqueue.worker.scheduler import Scheduler
from dbqueue.worker.sessions import WorkerHost


class SteppedWorker:
    def __init__(self, app):
        self.app = app
        self.db = Connection(app.database, app.schema)
        self.id = inline.register_worker(self.db)
        self.host = WorkerHost(app, Settings(), self.id)
        self.lines = Lines(lambda: None)
        self._scheduler = Scheduler(app, self.id, dict(app.definitions), lambda: None)

    def claim(self, count=100):
        token = self.host.new_claim()
        source = claiming.Source(None, "%", False)
        found = claiming.claim_jobs(self.db, self.id, token, source, None, count, count)
        claim = Claim(self.host, token, found.at)
        return [examine(row, claim, self.app.declarations) for row in found.rows]

    def admit(self, runs, seats=100):
        return list(admit(self.db, runs, seats, self.lines).values())

    def take(self, count=100):
        """Claim and admit. Returns the runs that may start."""
        runs = self.claim(count)
        verdicts = self.admit(runs)
        return [run for run, said in zip(runs, verdicts, strict=True) if said == "admitted"]

    def end(self, *runs, outcome=None):
        for run in runs:
            run.outcome = outcome
        assert save_outcomes(self.db, runs, True) == []
        for run in runs:
            self.lines.follow_up(run)
        self.lines.step(self.db)

    def sweep(self, after=1):
        """The sweep of the limits, as it would be `after` seconds from now."""
        shift = "make_interval(secs => :after)"
        self.db.execute(f"UPDATE dbqueue.limits SET check_at = check_at - {shift}", after=after)
        self.db.execute(
            f"UPDATE dbqueue.rate_starts SET expires_at = expires_at - {shift}", after=after
        )
        limits.advance_lines(self.db, None, 250)

    def schedule(self):
        """One round of declaring and firing schedules."""
        self._scheduler._adopt_at = 0
        return self._scheduler.step(self.db)

    def leave(self, death=None):
        assert workers.remove_worker(self.db, self.id, death)


def ids(jobs):
    return [job.id for job in jobs]
