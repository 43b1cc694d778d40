"""`dbqueue work`: keeps child processes running, vouches for them, and releases their jobs."""

import logging
import signal
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from time import monotonic

from dbqueue.errors import SetupError
from dbqueue.settings import Settings
from dbqueue.worker import logs, messages
from dbqueue.worker.heartbeat import Heartbeat
from dbqueue.worker.lanes import Lanes
from dbqueue.worker.silence import end_if_hopeless
from dbqueue.worker.spawn import Spawned

log = logging.getLogger("dbqueue.worker")


def supervise(settings: Settings) -> int:
    """Returns the exit status."""
    logs.configure(settings)
    return Supervisor(settings).run()


@dataclass
class Post:
    """A place that one child fills at a time."""

    settings: Settings
    child: Spawned | None = None
    drained: bool = False
    failures: int = 0  # starts in a row
    fill_at: float = 0


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.posts = [Post(pool) for pool in settings.pools() for _ in range(pool.processes)]
        self.children: list[Spawned] = []
        self.heartbeat: Heartbeat | None = None
        self.signals = 0
        self.stepped_at = monotonic()
        self._obeyed = 0
        self._has_worked = False
        self._failure: messages.CannotStart | None = None
        self._code_changed = False
        self._askers: dict[Spawned, Spawned] = {}  # for a child that runs one job: who asked
        self._ear, self._bell = socket.socketpair()
        for post in self.posts:
            Lanes(post.settings.queues)  # a mistake shows before any process starts
        self._health = None
        if settings.health_port is not None:
            from dbqueue.worker.health import Health

            self._health = Health(self)

    def run(self) -> int:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        if self.settings.reload:
            threading.Thread(target=self._watch_code, daemon=True).start()
        while self.step():
            pipes = [child.pipe for child in self.children if not child.pipe.closed]
            exiting = len(pipes) < len(self.children)
            if self._ear in wait([self._ear, *pipes], 0.01 if exiting else 0.5):
                self._ear.recv(1024)
        if self.heartbeat is not None:
            self.heartbeat.close()
        if self._failure is not None and self._failure.reason:
            raise SetupError(self._failure.reason)
        return 0 if self._failure is None else 1

    def step(self) -> bool:
        """One round. Returns whether to go on."""
        self.stepped_at = monotonic()
        self._obey()
        for child in list(self.children):
            exited = child.process.poll() is not None  # first, so that its last words are read
            for message in child.receive():
                self._handle(child, message)
            if exited:
                self._bury(child)
            elif monotonic() >= child.kill_at:
                child.process.kill()
        if self.heartbeat is not None:
            self.heartbeat.loop.unstick()
        if self.signals:
            return bool(self.children)
        for post in self.posts:
            self._fill(post)
        return bool(self.children) or not all(post.drained for post in self.posts)

    def _obey(self) -> None:
        grace = self.settings.shutdown_timeout
        if self.signals > self._obeyed:
            self._obeyed = self.signals
            if self.signals > 1:
                grace = 0
            if self._failure is None:
                log.info("Stopping. Running jobs have %g s. Signal again to hurry.", grace)
        elif self._code_changed:
            self._code_changed = False
            log.info("The code has changed. Restarting.")
            for post in self.posts:
                post.fill_at = 0
        else:
            return
        for child in self.children:
            child.stop(grace)

    def _fill(self, post: Post) -> None:
        child = post.child
        # One that is draining its burst says so only in its goodbye.
        vacant = child is None or (child.is_ending and not self.settings.burst)
        if vacant and not post.drained and monotonic() >= post.fill_at:
            post.child = Spawned(post.settings)
            self.children.append(post.child)

    def _handle(self, child: Spawned, message: object) -> None:
        match message:
            case messages.Hello(conninfo, schema):
                child.hello = message
                if self.heartbeat is None:
                    self.heartbeat = Heartbeat.started(conninfo, schema, child.id)
                    self.heartbeat.also = lambda db: end_if_hopeless(db, list(self.children))
                self.heartbeat.add(child.id)
            case messages.Pulse():
                if child.pulse is None and child.alone is None:
                    self._welcome(child)
                child.pulse = message
            case messages.Measured(counts) if self._health is not None:
                self._health.record(child, counts)
            case messages.Goodbye():
                child.goodbye = message
                child.kill_at = min(child.kill_at, monotonic() + 5)  # its own threads may hang on
            case messages.CannotStart():
                child.cannot_start = message
            case messages.Isolate() if self.signals:
                child.send(messages.IsolationEnded(message.row[2]))
            case messages.Isolate():
                log.info("Job %d was there when processes died. It runs alone.", message.row[2])
                alone = Spawned(child.settings, message)
                self.children.append(alone)
                self._askers[alone] = child

    def _welcome(self, child: Spawned) -> None:
        self._has_worked = True
        log.info(
            "Process %d works on %s, with %d threads and %d async slots.",
            *(child.process.pid, child.settings.queues),
            *(child.settings.threads, child.settings.async_slots),
        )

    def _bury(self, child: Spawned) -> None:
        self.children.remove(child)
        child.pipe.close()
        death = child.death()
        if self.heartbeat is not None and child.hello is not None:
            timed_out = child.goodbye.timed_out if child.goodbye else child.timed_out
            self.heartbeat.remove(child.id, death, timed_out)
        if (asker := self._askers.pop(child, None)) and child.alone:
            asker.send(messages.IsolationEnded(child.alone.row[2]))
        started = child.pulse is not None or child.goodbye is not None
        if death and child.cannot_start is None and not (self.signals and not started):
            log.error("Process %d died: %s.", child.process.pid, death)
        for post in self.posts:
            if post.child is child:
                post.child = None
                post.drained = bool(child.goodbye and child.goodbye.drained)
                post.failures = 0 if started else post.failures + 1
                if not started:
                    self._failed_to_start(post, child)

    def _failed_to_start(self, post: Post, child: Spawned) -> None:
        """The first start shows a mistake in the setup. Later ones may fail for a while."""
        fatal = child.cannot_start or (post.failures > 2 and messages.CannotStart(None))
        lasting = not self._has_worked or (self.settings.burst and post.failures > 2)
        if fatal and lasting and not self.settings.reload and not self.signals:
            self._failure = fatal
            self.signals = 1
        elif not self.signals:
            if child.cannot_start and child.cannot_start.reason:
                log.error("A process cannot start: %s", child.cannot_start.reason)
            post.fill_at = monotonic() + min(0.1 * 2 ** min(post.failures, 10), 30)

    def _on_signal(self, *_: object) -> None:
        self.signals += 1
        self._ring()

    def _watch_code(self) -> None:
        import watchfiles

        for _ in watchfiles.watch(".", watch_filter=watchfiles.PythonFilter()):
            self._code_changed = True
            self._ring()

    def _ring(self) -> None:
        with suppress(OSError):
            self._bell.send(b".")
