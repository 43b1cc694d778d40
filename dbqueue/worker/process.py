"""The life of one worker process, from its first connection to its last saved outcome."""

import asyncio
import inspect
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from time import monotonic

import psycopg

from dbqueue.app import App
from dbqueue.mistakes import is_passing
from dbqueue.running.run import Claim, Run, Stop
from dbqueue.settings import Settings
from dbqueue.store import claims, workers
from dbqueue.store.version import require_schema
from dbqueue.worker.crew import Crew
from dbqueue.worker.messages import Idle, Isolate

log = logging.getLogger("dbqueue.worker")

TICK = 0.2


class WorkerProcess:
    """`join`, then `work`. `stop` and `retire` are for other threads and for signal handlers."""

    def __init__(
        self,
        app: App,
        settings: Settings,
        id: int,
        isolate: Callable[[Run], None] | None = None,
        event_loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self.app = app
        self.settings = settings
        self.crew = Crew(app, settings, id, self._on_drained, isolate, event_loop)
        self.on_start: Callable[[], None] = lambda: None
        self.on_tick: Callable[[], None] = lambda: None
        self.on_waiting: Callable[[], None] = lambda: None  # for the database, at the start
        self.on_idle: Callable[[Idle], None] = lambda _: self.retire()  # in a burst
        self.ending = False  # it takes no more jobs
        self._found_nothing = (-1, -math.inf, -math.inf)  # after how many jobs, first, and last
        self._deadline = math.inf
        self.crew.presence.row["isolates"] = isolate is not None
        self._bell: SimpleQueue[None] = SimpleQueue()

    def stop(self, grace: float) -> None:
        """Tell running jobs to stop, and give them `grace` seconds."""
        self._deadline = min(self._deadline, monotonic() + grace)
        self.retire()

    def retire(self) -> None:
        """Take no more jobs, and let the running ones take their time."""
        self.ending = True
        for feed in self.crew.feeds:
            feed.stopped = True
        self._bell.put(None)

    def join(self) -> bool:
        """Wait for the database, and enter the list of workers. False if stopped before that."""
        warned = False
        while not self.ending:
            try:
                with self.crew.connection() as db:
                    require_schema(db)
                    workers.register(db, self.crew.presence.row)
                return True
            except psycopg.Error as error:
                if self.settings.burst or not is_passing(error):
                    raise
                if not warned:
                    log.warning("Waiting for the database: %s", str(error).partition("\n")[0])
                warned = True
                self.on_waiting()
                self._sleep(0.5)
        return False

    def work(self, alone: Isolate | None = None) -> None:
        """Run jobs until told otherwise, or only the one job `alone`."""
        crew = self.crew
        crew.claiming.connect()
        crew.saving.connect()
        self._call_hooks("start")
        for pool in crew.pools:
            pool.context = copy_context()  # with whatever the hooks have set
        self.on_start()
        for loop in (crew.saving,) if alone else crew.loops:
            loop.start()
        if alone:
            self._adopt(alone)
        self.on_tick()
        self._wait_until(lambda: self.ending or crew.intake.allowance <= 0)
        self._finish_jobs()
        self._finish_saving()
        try:
            self._call_hooks("stop")
        except Exception:
            log.exception("An on_worker_stop hook raised.")
        self._close()

    def _adopt(self, alone: Isolate) -> None:
        crew = self.crew
        claim = Claim(crew.host, crew.host.new_claim(), alone.claimed_at)
        with crew.connection() as db:
            if claims.adopt_if_owned(db, alone.id, alone.claim, crew.host.id, claim.token):
                admitted, _ = crew.intake.sort(db, crew.threads, [alone.row], claim, 1)
                for pool, runs in admitted.items():
                    pool.submit(runs)
        self._wait_until(lambda: all(run.began for pool in crew.pools for run in set(pool.held)))
        self.retire()

    def _finish_jobs(self) -> None:
        crew = self.crew
        self.retire()
        crew.claiming.stop()
        self._wait_until(lambda: self._wind_down() or monotonic() >= self._deadline)
        for run in crew.tasks.running():
            crew.tasks.cancel(run)
        last_call = monotonic() + 1
        self._wait_until(lambda: not crew.tasks.held or monotonic() >= last_call)

    def _wind_down(self) -> bool:
        """Returns whether all that is left is stuck."""
        crew = self.crew
        claiming = crew.claiming.alive
        for pool in crew.pools:
            crew.completer.hand_back(pool.take_back())
        if self._deadline < math.inf:
            for run in crew.watchdog.running():
                run.stop = run.stop or Stop.SHUTDOWN
        return not claiming and all(pool.held.issubset(crew.watchdog.stuck) for pool in crew.pools)

    def _finish_saving(self) -> None:
        crew = self.crew
        self._wait_until(lambda: crew.completer.is_empty or monotonic() >= self._deadline + 2)
        if not crew.completer.is_empty:
            log.error("Some outcomes could not be saved in time. Those jobs will run again.")
        crew.throughput.wake()
        crew.saving.stop(wait=0.5)
        crew.keeping.stop(wait=0.5)
        crew.listening.stop()
        crew.listening_db.sever()

    def _close(self) -> None:
        crew = self.crew
        if crew.host.own_engine is not None:
            crew.host.own_engine.dispose()
        if crew.host.own_async_engine is not None:
            with suppress(Exception):  # a stuck job may be blocking the loop
                crew.tasks.wait_for(crew.host.own_async_engine.dispose(), timeout=0.5)
        for pool in crew.pools:
            pool.close()

    def _wait_until(self, done: Callable[[], bool]) -> None:
        pause = 0.005  # short at first: most of a shutdown's waits are
        while not done():
            self._sleep(pause)
            pause = min(pause * 2, TICK)
            try:
                self.crew.watchdog.step()
                for loop in self.crew.loops:
                    loop.unstick()
                self.on_tick()
            except Exception:
                log.exception("The watchdog raised, and goes on.")

    def _sleep(self, seconds: float) -> None:
        with suppress(Empty):
            self._bell.get(timeout=seconds)

    def _call_hooks(self, kind: str) -> None:
        for hook in self.app.process_hooks.get(kind, ()):
            if inspect.iscoroutine(answer := hook()):
                self.crew.tasks.wait_for(answer)  # on the loop that the async jobs use

    def _on_drained(self) -> None:
        taken, first, last = self._found_nothing
        now = monotonic()
        if taken != self.crew.intake.taken:
            taken, first = self.crew.intake.taken, now
        self._found_nothing = (taken, first, now)
        self.on_idle(Idle(since=first, looked_at=last))
