"""The parts of one worker process, and how they are connected."""

import asyncio
from collections.abc import Callable

from dbqueue.app import App
from dbqueue.running.run import Run
from dbqueue.settings import Settings
from dbqueue.store.connection import Connection
from dbqueue.urls import conninfo
from dbqueue.worker.burst import Burst
from dbqueue.worker.completer import Completer
from dbqueue.worker.feed import Feed
from dbqueue.worker.housekeeping import Presence, Pruner, Throughput
from dbqueue.worker.intake import Intake
from dbqueue.worker.job_log import JobLog
from dbqueue.worker.listener import QUIET, Listener
from dbqueue.worker.loop import Chore, Loop
from dbqueue.worker.pools import AsyncPool, ThreadPool
from dbqueue.worker.scheduler import Scheduler, all_definitions
from dbqueue.worker.sessions import WorkerHost
from dbqueue.worker.sorter import Sorter
from dbqueue.worker.strays import Strays
from dbqueue.worker.upkeep import Upkeep
from dbqueue.worker.watchdog import Monitor, Watchdog


class Crew:
    """Four loops, each with a thread and a connection: claiming, saving, upkeep and listening."""

    def __init__(
        self,
        app: App,
        settings: Settings,
        id: int,
        on_drained: Callable[[], None],
        isolate: Callable[[Run], None] | None,
        event_loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self.host = host = WorkerHost(app, settings, id)
        self.completer = completer = Completer(host.keeps_history)
        self.threads = ThreadPool(settings.threads, completer.add, isolate)
        self.tasks = AsyncPool(settings.async_slots, completer.add, event_loop)
        self.pools = (self.threads, self.tasks)
        self.watchdog = Watchdog(self.pools, self.tasks)
        self.upkeep = upkeep = Upkeep(self.look_for_jobs)
        self.intake = intake = Intake(
            host, self.threads, self.tasks, completer, upkeep.lines, settings.max_jobs
        )
        self.feeds = [
            Feed(host, pool, settings.queues, settings.poll_interval, intake, completer)
            for pool in self.pools
        ]
        kinds = {declaration.is_async for declaration in app.declarations.values()}
        self._busy_feeds = [feed for feed in self.feeds if feed.pool.is_async in kinds]
        self.listener = Listener(self._hear, is_direct=settings.direct_url is not None)
        self.presence = Presence(host, settings, self.listener, self.look_for_jobs)
        self.throughput = Throughput()
        completer.observers += [upkeep.follow_up, self.throughput.count, JobLog(settings).write]

        scheduler = Scheduler(app, id, all_definitions(app, settings.schedules), self.look_for_jobs)
        chores: list[Chore] = [self.presence, *upkeep.chores, scheduler, Pruner(settings)]
        chores.append(Sorter(app, self.threads))
        if settings.burst:
            chores.append(Burst(id, self.feeds, intake, upkeep, scheduler, on_drained, completer))

        self.listening_db = self.connection(settings.direct_url)
        saving = [completer, Monitor(self.watchdog), self.throughput]
        claiming = [*self.feeds, Strays(id, self.pools, completer)]
        self.claiming = Loop("claiming", self.connection(), claiming)
        self.saving = Loop("saving", self.connection(), saving)
        self.keeping = Loop("upkeep", self.connection(), chores)
        self.listening = Loop("listening", self.listening_db, [self.listener], patience=QUIET)
        self.loops = (self.claiming, self.saving, self.keeping, self.listening)

    def connection(self, url: str | None = None) -> Connection:
        host = self.host
        return Connection(conninfo(url) if url else host.conninfo, host.app.schema, host.label)

    def look_for_jobs(self) -> None:
        for feed in self._busy_feeds or self.feeds:
            feed.hurry()

    def _hear(self, kind: str, queue: str) -> None:
        if kind in ("ready", "async") and queue:
            named = self.feeds[kind == "async"]
            if named.lanes.matches(queue):
                named.hurry()
            # Transactions that committed beside this one stayed silent, whatever their queues.
            for feed in self._busy_feeds:
                feed.hurry(within=0.05)
            return
        if kind in ("ready", "all"):
            self.look_for_jobs()
        if kind in ("scheduled", "all"):
            self.upkeep.promoter.hurry()
        if kind in ("dependencies", "all"):
            self.upkeep.dependencies.hurry()
