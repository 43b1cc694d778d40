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

# Beyond its grace, a child needs a moment to cancel, save and run its hooks.
EXIT_MARGIN = 5.0

_MAIN = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from dbqueue.worker.child import main; main(int(sys.argv.pop(1)))"
)


class Spawned:
    """A fresh interpreter and not a fork, which would share connections and locks."""

    def __init__(self, settings: Settings, alone: messages.Isolate | None = None) -> None:
        self.id = new_id()
        self.settings = settings
        self.alone = alone
        self.hello: messages.Hello | None = None
        self.pulse: messages.Pulse | None = None
        self.goodbye: messages.Goodbye | None = None
        self.cannot_start: messages.CannotStart | None = None
        self.heard_at = monotonic()
        self.kill_at = math.inf
        self.timed_out: list[int] = []
        self.pipe, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, str(theirs.fileno()), *sys.path],
                pass_fds=[theirs.fileno()],
            )
        self.send(messages.Assignment(settings, self.id, alone))

    @property
    def is_ending(self) -> bool:
        return self.kill_at < math.inf or bool(self.pulse and self.pulse.ending)

    def send(self, message: object) -> None:
        with suppress(OSError):  # it has died, which `poll` will show
            self.pipe.send(message)

    def receive(self) -> list[object]:
        received = []
        try:
            while not self.pipe.closed and self.pipe.poll():
                received.append(self.pipe.recv())
                self.heard_at = monotonic()
        except (EOFError, OSError):
            self.pipe.close()
        return received

    def stop(self, grace: float) -> None:
        self.kill_at = min(self.kill_at, monotonic() + grace + (EXIT_MARGIN if grace else 2))
        self.send(messages.StopWithin(grace))

    def death(self) -> str | None:
        """How it died, or None if it ended in good order or at the supervisor's deadline."""
        status = self.process.returncode
        if self.goodbye is not None or monotonic() >= self.kill_at:
            return None
        if self.timed_out:
            return "its process was killed, because another job held it past that job's timeout"
        if status < 0:
            return f"its process was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"its process exited with status {status}"
