# mypy: disable-error-code="import-not-found, import-untyped, untyped-decorator"
"""Chancy on psycopg, with its default plugins and no log line a job."""

import logging

from chancy import Chancy, Job, Queue, Worker

from benchmarks import events
from benchmarks.peers.adapter import Adapter

JOB = "benchmarks.peers.adapter.job"


class ChancyAdapter(Adapter):
    async def connect(self) -> None:
        self.app = await Chancy(self.url, log=logging.getLogger("quiet")).__aenter__()

    async def close(self) -> None:
        await self.app.__aexit__(None, None, None)

    async def install(self) -> None:
        await self.app.migrate()
        await self.app.declare(Queue("default", **self.settings))

    async def enqueue(self, i: int) -> None:
        await self.app.push(Job(func=JOB, kwargs={"i": i}))

    async def enqueue_many(self, numbers: range) -> None:
        jobs = [Job(func=JOB, kwargs={"i": i}) for i in numbers]
        async for _ in self.app.push_many(jobs, batch_size=len(jobs)):
            pass

    async def work(self) -> None:
        await self.connect()
        events.emit("ready")
        async with Worker(self.app) as worker:
            await worker.wait_for_shutdown()


if __name__ == "__main__":
    ChancyAdapter().main()
