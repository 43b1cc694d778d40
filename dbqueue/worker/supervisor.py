"""`dbqueue work`: keeps child processes running, vouches for them, and releases their jobs."""

import logging
import math
import sys
from time import monotonic

from dbqueue.errors import SetupError
from dbqueue.settings import Settings
from dbqueue.worker import logs, messages
from dbqueue.worker.orders import Order, Orders
from dbqueue.worker.post import Post
from dbqueue.worker.spawn import Spawned
from dbqueue.worker.sponsor import Sponsor

log = logging.getLogger("dbqueue.worker")


def supervise(settings: Settings) -> int:
    """Returns the exit status."""
    logs.configure(settings)
    failure = Supervisor(settings).run()
    if failure is None:
        return 0
    if failure.reason is not None:
        raise SetupError(failure.reason)
    sys.stderr.write(failure.traceback)
    return 1


class Supervisor:
    """Runs none of the app's code, so no job can crash it or keep it from the GIL."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.children: list[Spawned] = []
        self.stopping = False
        self.stepped_at = monotonic()
        self._posts = [Post(pool) for pool in settings.pools() for _ in range(pool.processes)]
        self._sponsor = Sponsor()
        self._has_worked = False
        self._failure: messages.Failure | None = None
        self._health = None
        if settings.health_port is not None:
            from dbqueue.worker.health import Health

            self._health = Health(self)

    def run(self) -> messages.Failure | None:
        """Returns what kept it from starting, if anything did."""
        with Orders(self.settings.reload) as orders:
            while self.step():
                pipes = [child.pipe for child in self.children if not child.pipe.closed]
                one_is_exiting = len(pipes) < len(self.children)
                if order := orders.wait(pipes, 0.01 if one_is_exiting else 0.5):
                    self._obey(order)
        self._sponsor.close()
        return self._failure

    def step(self) -> bool:
        """One round. Returns whether to go on."""
        self.stepped_at = monotonic()
        for child in list(self.children):
            self._attend(child)
        self._sponsor.step()
        if self.settings.burst and not self.stopping and self._is_drained():
            self._stop(math.inf)
        if self.stopping:
            return bool(self.children)
        for post in self._posts:
            if post.is_vacant and (new := self._spawn(post.settings)):
                post.children.append(new)
        return True

    def unready(self) -> str | None:
        """Why this worker cannot take jobs, or None if it can."""
        if self.stopping:
            return "it is stopping"
        pulses = [child.pulse for child in list(self.children) if child.pulse and not child.alone]
        if not pulses:
            return "no process has started yet"
        if self._sponsor.troubled or any(pulse.troubled for pulse in pulses):
            return "it cannot use the database, or one of its loops is failing"
        return None

    def _obey(self, order: Order) -> None:
        grace = self.settings.shutdown_timeout
        match order:
            case Order.STOP:
                log.info("Stopping. Running jobs have %g s. Signal again to hurry.", grace)
                self._stop(grace)
            case Order.HURRY:
                log.info("Stopping now. Running jobs return to the queue.")
                self._stop(0)
            case Order.RELOAD if not self.stopping:
                log.info("The code has changed. Restarting.")
                for post in self._posts:
                    post.restart(grace)

    def _stop(self, grace: float) -> None:
        self.stopping = True
        for child in self.children:
            child.stop(grace)

    def _attend(self, child: Spawned) -> None:
        exited = child.process.poll() is not None  # first, so that its last words are read
        for message in child.receive():
            self._handle(child, message)
        if exited:
            self._bury(child)
        else:
            child.kill_if_overdue()

    def _handle(self, child: Spawned, message: object) -> None:
        match message:
            case messages.Hello():
                self._sponsor.vouch_for(child, message)
            case messages.Started() if not child.alone:
                self._has_worked = True
                log.info(
                    "Process %d works on %s, with %d threads and %d async slots.",
                    *(child.process.pid, child.settings.queues),
                    *(child.settings.threads, child.settings.async_slots),
                )
            case messages.Measured(counts) if self._health is not None:
                self._health.record(child, counts)
            case messages.Isolate():
                self._isolate(child, message)

    def _isolate(self, asker: Spawned, suspect: messages.Isolate) -> None:
        if not self.stopping and (alone := self._spawn(asker.settings, suspect)):
            log.info("Job %d was there when processes died. It runs alone.", suspect.id)
            alone.asker = asker
        else:
            asker.send(messages.IsolationEnded(suspect.id))

    def _spawn(self, settings: Settings, alone: messages.Isolate | None = None) -> Spawned | None:
        try:
            child = Spawned(settings, alone)
        except OSError as error:
            log.error("A process cannot start: %s", error)
            return None
        self.children.append(child)
        return child

    def _bury(self, child: Spawned) -> None:
        self.children.remove(child)
        child.pipe.close()
        self._sponsor.release(child)
        if child.asker and child.alone:
            child.asker.send(messages.IsolationEnded(child.alone.id))
        post = next((post for post in self._posts if child in post.children), None)
        if post is not None:
            post.vacate(child)
        if self.stopping and not child.started:
            return
        if post is not None and self._is_hopeless(post, child):
            reason = f"A worker process cannot start: {child.death}."
            self._failure = child.failure or messages.Failure(reason)
            self._stop(self.settings.shutdown_timeout)
        elif child.failure is not None:
            _log_failure(child.process.pid, child.failure)
        elif child.death is not None:
            log.error("Process %d died: %s.", child.process.pid, child.death)

    def _is_hopeless(self, post: Post, child: Spawned) -> bool:
        """The first start shows a mistake in the setup. Later ones may fail for a while."""
        if child.started or self.settings.reload:
            return False
        if self._has_worked:
            return self.settings.burst and post.failed_starts >= 3
        return child.failure is not None or post.failed_starts >= 3

    def _is_drained(self) -> bool:
        """Whether each process has found nothing since the others last ran or released a job."""
        idle = [child.idle for child in self.children if child.idle and not child.is_ending]
        if len(idle) < len(self.children) or not all(post.children for post in self._posts):
            return False
        released_at = self._sponsor.released_at
        return all(
            one.looked_at
            >= max([released_at, *(other.since for other in idle if other is not one)])
            for one in idle
        )


def _log_failure(pid: int, failure: messages.Failure) -> None:
    message = f"Process {pid} failed. {failure.reason or ''}".strip()
    record = log.makeRecord(log.name, logging.ERROR, __file__, 0, message, (), None)
    record.exc_text = failure.traceback
    log.handle(record)
