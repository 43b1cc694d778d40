"""A supervisor's child: a worker process, and its end of the pipe."""

import gc
import logging
import math
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection as Pipe
from time import monotonic

import psutil

from dbqueue.loading import load_app
from dbqueue.mistakes import explain
from dbqueue.running.run import RETURNED, Run
from dbqueue.store.database import check_schema
from dbqueue.worker import logs, messages
from dbqueue.worker.heartbeat import Heartbeat
from dbqueue.worker.orders import STOP_SIGNALS
from dbqueue.worker.process import WorkerProcess

log = logging.getLogger("dbqueue.worker")


class Child:
    def __init__(self, pipe: Pipe, assignment: messages.Assignment) -> None:
        self._pipe = pipe
        self._lock = threading.Lock()
        self._assignment = assignment
        self._settings = settings = assignment.settings
        self._isolated: dict[int, threading.Event] = {}
        self._own_heartbeat: Heartbeat | None = None
        self._last_pulse = (-math.inf, False)

        app = load_app(settings.app)
        logs.configure(settings)  # after the import, so that the app's own setup stands
        # What jobs enqueue and await must go where the flags have sent the worker.
        app.schema = check_schema(settings.schema or app.schema)
        app.database = settings.resolve_database(app.database)
        isolate = None if assignment.alone else self._isolate
        self._worker = WorkerProcess(app, settings, assignment.id, isolate)
        self._worker.on_start = lambda: self._send(messages.Started())
        self._worker.on_tick = self._tick
        self._worker.on_idle = self._send
        self._meter = None
        if settings.health_port is not None:
            from dbqueue.worker.meter import Meter

            self._meter = Meter(self._worker.crew)
        gc.collect()
        gc.freeze()  # or each full collection would walk all that the imports have made

    def run(self) -> None:
        worker = self._worker
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: worker.stop(self._settings.shutdown_timeout))
        os.register_at_fork(after_in_child=_restore_signals)
        # A stop that came during the imports holds before any hook is called or job claimed.
        with suppress(EOFError, OSError):
            while self._pipe.poll():
                self._obey_next()
        threading.Thread(target=self._obey, name="dbqueue-pipe", daemon=True).start()
        if worker.join():
            timeouts = {name: each.timeout for name, each in worker.app.declarations.items()}
            self._send(messages.Hello(worker.crew.host.conninfo, worker.app.schema, timeouts))
            worker.work(self._assignment.alone)
        self._send_counts()
        self._send(messages.Goodbye([run.id for run in worker.crew.watchdog.stuck]))
        abandoned = any(pool.held for pool in worker.crew.pools)
        if self._own_heartbeat is not None:
            # Jobs that still run here must not run elsewhere yet. They are rescued later.
            if not abandoned:
                self._own_heartbeat.remove(self._assignment.id)
            self._own_heartbeat.close()
        if abandoned:
            logging.shutdown()
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            os._exit(0)  # nothing else ends a thread

    def _obey(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._obey_next()
        self._carry_on_as_orphan()

    def _obey_next(self) -> None:
        match self._pipe.recv():
            case messages.StopWithin(grace):
                self._worker.stop(grace)
            case messages.IsolationEnded(id) if ended := self._isolated.get(id):
                ended.set()

    def _carry_on_as_orphan(self) -> None:
        log.warning("The supervisor is gone. This process finishes its jobs and exits.")
        host, grace = self._worker.crew.host, self._settings.shutdown_timeout
        heartbeat = Heartbeat(host.conninfo, host.app.schema)
        heartbeat.add(host.id)
        self._own_heartbeat = heartbeat
        self._worker.stop(grace)
        signal.alarm(
            math.ceil(min(grace + messages.EXIT_MARGIN, 2**30))
        )  # nobody else will kill it

    def _isolate(self, run: Run) -> None:
        """Holds the run's slot meanwhile. If the other process takes it, handing back is void."""
        self._isolated[run.id] = ended = threading.Event()
        self._send(messages.Isolate(run.row, run.claim.token, run.claim.at))
        while not (ended.wait(0.1) or self._own_heartbeat):
            pass
        self._isolated.pop(run.id, None)
        run.outcome = RETURNED

    def _tick(self) -> None:
        worker = self._worker
        stuck = worker.crew.watchdog.stuck
        if stuck and not worker.ending:
            run = stuck[0]
            log.error("Job %d (%s) ignores its timeout. Its process is replaced.", run.id, run.name)
            worker.retire()
        sent_at, was_ending = self._last_pulse
        if monotonic() - sent_at >= 1 or worker.ending != was_ending:
            self._check_memory()
            self._last_pulse = (monotonic(), worker.ending)
            troubled = any(loop.troubled for loop in worker.crew.loops)
            load = max(len(pool.held.difference(stuck)) / pool.size for pool in worker.crew.pools)
            self._send(messages.Pulse(troubled, worker.ending, load))
            self._send_counts()

    def _send_counts(self) -> None:
        if self._meter is not None:
            self._send(messages.Measured(self._meter.take()))

    def _check_memory(self) -> None:
        limit, worker = self._settings.max_memory, self._worker
        # A process that is too large from the start still gets to run a job.
        if limit and worker.crew.intake.taken and not worker.ending:
            used = psutil.Process().memory_info().rss
            if used > limit:
                log.info("This process has grown to %d MB, and is replaced.", used // 10**6)
                worker.retire()

    def _send(self, message: object) -> None:
        with self._lock, suppress(OSError):  # `_obey` deals with a supervisor that is gone
            self._pipe.send(message)


def _restore_signals() -> None:
    """A process that a job forks, as multiprocessing does, must die when it is terminated."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    pipe = Pipe(descriptor)
    try:
        Child(pipe, pipe.recv()).run()
    except Exception as error:
        reason = explain(error)
        with suppress(OSError):
            pipe.send(messages.Failure(reason, "" if reason else traceback.format_exc()))
        sys.exit(1)
