"""A worker in processes of its own, and the events that it reports."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from benchmarks.events import now
from benchmarks.trial import Failed, Figures

ROOT = Path(__file__).parent.parent
PATIENCE = 120  # seconds that a wait may take before its trial fails


class Event(NamedTuple):
    value: float
    at: float


class Worker:
    def __init__(self, process: psutil.Popen, events: IO[bytes], log: Path) -> None:
        self.process = process
        self._log = log
        self._file = events
        self._unfinished_line = b""
        self._events: dict[str, list[Event]] = defaultdict(list)

    def events(self, kind: str) -> list[Event]:
        *lines, self._unfinished_line = (self._unfinished_line + self._file.read()).split(b"\n")
        for line in lines:
            name, value, at = line.split()
            self._events[name.decode()].append(Event(float(value), float(at)))
        return self._events[kind]

    @property
    def ready_at(self) -> float:
        return max(event.at for event in self.events("ready"))

    def wait_for(self, kind: str, count: int = 1) -> list[Event]:
        def progress() -> str:
            return f"{count:,} {kind!r} events, of which {len(self.events(kind)):,} came"

        self.wait_until(lambda: len(self.events(kind)) >= count, progress)
        return self.events(kind)

    def wait_until(
        self, test: Callable[[], bool], what: Callable[[], str], every: float = 0.005
    ) -> float:
        """The time at which the check that passed began: a query sees the database as of then."""
        deadline = now() + PATIENCE
        while True:
            asked_at = now()
            if test():
                return asked_at
            exited = self.process.poll() is not None
            if exited or asked_at > deadline:
                cause = "the worker exited" if exited else f"{PATIENCE} s passed"
                log = self._log.read_text(errors="replace")[-3000:]
                raise Failed(f"{cause} while waiting for {what()}\n{log}")
            time.sleep(every)

    def memory(self) -> Figures:
        """Over all its processes. PSS counts a shared page once, and RSS once for each sharer."""
        family = [self.process, *self.process.children(recursive=True)]
        usage = [each.memory_full_info() for each in family]
        return {
            "pss_mb": sum(each.pss for each in usage) / 1e6,
            "rss_mb": sum(each.rss for each in usage) / 1e6,
        }

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait(PATIENCE)


def environment(extra: Mapping[str, str]) -> dict[str, str]:
    return {**os.environ, "PYTHONPATH": str(ROOT), **extra}


@contextmanager
def running(command: Sequence[str], env: Mapping[str, str], processes: int = 1) -> Iterator[Worker]:
    """Starts a worker, waits until its processes are ready, and kills them afterwards."""
    with tempfile.TemporaryDirectory() as folder:
        events, log = Path(folder, "events"), Path(folder, "log")
        with events.open("w+b", buffering=0) as reports, log.open("wb") as output:
            process = psutil.Popen(
                command,
                env=environment({**env, "BENCH_EVENTS": str(events)}),
                cwd=folder,  # where no settings file is found
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            try:
                worker = Worker(process, reports, log)
                worker.wait_for("ready", processes)
                yield worker
            finally:
                _kill(process)


def _kill(process: psutil.Popen) -> None:
    with suppress(psutil.NoSuchProcess):
        process.send_signal(signal.SIGSTOP)  # so that a supervisor replaces nobody
        for each in (*process.children(recursive=True), process):
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


def dbqueue_worker(
    url: str,
    app: str = "plain",
    flags: Sequence[str] = (),
    env: Mapping[str, str] = {},
    processes: int = 1,
) -> AbstractContextManager[Worker]:
    """The real `dbqueue work`, on the jobs of a module in benchmarks/apps/."""
    command = [str(Path(sys.executable).with_name("dbqueue")), "work", "--log-level", "warning"]
    command += ["--app", f"benchmarks.apps.{app}", "--processes", str(processes), *flags]
    env = {"DBQUEUE_DATABASE_URL": url, "BENCH_PROCESSES": str(processes), **env}
    return running(command, env, processes)
