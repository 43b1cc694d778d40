"""A child process, as its supervisor sees it."""

import math
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing import Pipe
from time import monotonic

from dbqueue.settings import Settings
from dbqueue.store.connection import new_id
from dbqueue.worker import messages

# Ctrl-C during the imports ends it without a traceback.
_MAIN = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); "
    "pipe, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from dbqueue.worker.child import main; main(int(pipe))"
)


class Spawned:
    """A fresh interpreter and not a fork, which would share connections and locks."""

    def __init__(self, settings: Settings, alone: messages.Isolate | None = None) -> None:
        self.id = new_id()
        self.settings = settings
        self.alone = alone
        self.asker: Spawned | None = None  # the child that claimed the job which it runs alone

        self.heard_at = monotonic()
        self.timeouts: dict[str, float] = {}
        self.started = False
        self.pulse: messages.Pulse | None = None
        self.idle: messages.Idle | None = None
        self.failure: messages.Failure | None = None
        self.timed_out: list[int] = []

        self._kill_at = math.inf
        self._excused = False
        self._cause: str | None = None
        self.pipe, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, str(theirs.fileno()), *sys.path],
                pass_fds=[theirs.fileno()],
            )
        self.send(messages.Assignment(settings, self.id, alone))

    @property
    def is_ending(self) -> bool:
        return self._kill_at < math.inf or bool(self.pulse and self.pulse.ending)

    @property
    def death(self) -> str | None:
        """How it died, or None if it ended in good order or at the end of its grace."""
        status = self.process.returncode
        if self._excused:
            return None
        if self._cause is not None:
            return self._cause
        if status < 0:
            return f"its process was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"its process exited with status {status}"

    def send(self, message: object) -> None:
        with suppress(OSError):  # it has died, which `poll` will show
            self.pipe.send(message)

    def receive(self) -> list[object]:
        received = []
        try:
            while not self.pipe.closed and self.pipe.poll():
                received.append(self.pipe.recv())
                self._note(received[-1])
        except (EOFError, OSError):
            self.pipe.close()
        return received

    def stop(self, grace: float) -> None:
        self._expect_exit(grace + (messages.EXIT_MARGIN if grace else 2))
        self.send(messages.StopWithin(grace))

    def kill(self, cause: str) -> None:
        self._cause = cause
        self.process.kill()

    def kill_if_overdue(self) -> None:
        if monotonic() >= self._kill_at:
            self._excused = self.failure is None
            self.process.kill()

    def _expect_exit(self, within: float) -> None:
        self._kill_at = min(self._kill_at, monotonic() + within)

    def _note(self, message: object) -> None:
        self.heard_at = monotonic()
        match message:
            case messages.Hello():
                self.timeouts = message.timeouts
            case messages.Started():
                self.started = True
            case messages.Pulse():
                self.pulse = message
            case messages.Idle():
                self.idle = message
            case messages.Goodbye():
                self._excused, self.timed_out = True, message.timed_out
                self._expect_exit(messages.EXIT_MARGIN)  # threads of the app's own may hang on
            case messages.Failure():
                self.failure = message
                self._expect_exit(0.5)
