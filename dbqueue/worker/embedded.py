"""A worker inside your own process."""

import asyncio
import logging
import threading
from dataclasses import replace
from typing import Any, Self

from dbqueue.app import App
from dbqueue.errors import WrongValue
from dbqueue.running.run import Run
from dbqueue.settings import load_settings
from dbqueue.store.connection import new_id
from dbqueue.worker.heartbeat import Heartbeat
from dbqueue.worker.process import WorkerProcess

log = logging.getLogger("dbqueue.worker")

_NEED_A_SUPERVISOR = ("processes", "max_jobs", "max_memory", "reload", "health_port", "workers")
_COME_FROM_THE_APP = ("app", "schema")


class Worker:
    """`with Worker(app, queues="high,default"):` runs jobs in background threads.

    With `async with`, async jobs run on the caller's event loop. The keywords are the settings of
    `dbqueue work`. There is no supervisor: a job that holds the GIL for long may be run twice, one
    that ignores its timeout keeps its thread, and one that kills the process kills yours.
    """

    def __init__(self, app: App, **settings: Any) -> None:
        for name in settings:
            if name in _NEED_A_SUPERVISOR:
                raise WrongValue(f"{name} needs `dbqueue work`: this worker has no supervisor.")
            if name in _COME_FROM_THE_APP:
                raise WrongValue(f"This worker takes its {name} from the App. Leave out {name}=.")
        self._app = app
        self._settings = replace(load_settings(settings), max_jobs=None)
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None
        self._reported: set[Run] = set()

    def __enter__(self) -> Self:
        self._start(None)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self._start, asyncio.get_running_loop())
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.stop)

    def stop(self) -> None:
        """Give running jobs `shutdown_timeout`, and return the rest to the queue."""
        if self._thread is not None:
            self._process.stop(self._settings.shutdown_timeout)
            self.wait()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the worker to end, as one with `burst=True` does. Returns whether it has."""
        if self._thread is None:
            raise WrongValue("This worker has not started. Use it in a `with`.")
        self._thread.join(timeout)
        if (error := self._error) is not None:
            self._error = None
            raise error
        return not self._thread.is_alive()

    def _start(self, loop: asyncio.AbstractEventLoop | None) -> None:
        """Returns once the worker runs, or has begun to wait for the database."""
        if self._thread is not None and self._thread.is_alive():
            raise WrongValue("This worker is running already. Make another for a second `with`.")
        self._app.import_jobs()
        self._process = WorkerProcess(self._app, self._settings, new_id(), event_loop=loop)
        started = threading.Event()
        self._process.on_waiting = self._process.on_start = started.set
        self._thread = threading.Thread(target=self._run, args=(started,), daemon=True)
        self._thread.start()
        started.wait()
        if self._error is not None:
            self.wait()

    def _run(self, started: threading.Event) -> None:
        try:
            if self._process.join():
                self._work()
        except BaseException as error:
            if started.is_set():  # nobody is waiting to hear of it
                log.exception("The worker has ended, and runs no more jobs.")
            self._error = error
        finally:
            started.set()

    def _work(self) -> None:
        crew = self._process.crew
        heartbeat = Heartbeat(crew.host.conninfo, self._app.schema)
        heartbeat.add(crew.host.id)

        def tick() -> None:
            heartbeat.loop.unstick()
            for run in set(crew.watchdog.stuck) - self._reported:
                log.error("Job %d (%s) ignores its timeout, and keeps its slot.", run.id, run.name)
            self._reported = set(crew.watchdog.stuck)

        self._process.on_tick = tick
        try:
            self._process.work()
        finally:
            heartbeat.remove(crew.host.id, timed_out=[run.id for run in crew.watchdog.stuck])
            heartbeat.close()
