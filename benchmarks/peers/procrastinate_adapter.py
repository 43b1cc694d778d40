# mypy: disable-error-code="import-not-found, import-untyped, untyped-decorator"
"""Procrastinate on psycopg, with no log line a job."""

import logging

import procrastinate

from benchmarks import events
from benchmarks.peers.adapter import Adapter, job

logging.getLogger("procrastinate").setLevel(logging.ERROR)


class ProcrastinateAdapter(Adapter):
    async def connect(self, pool: int = 1) -> None:
        connector = procrastinate.PsycopgConnector(conninfo=self.url, min_size=pool)
        self.app = procrastinate.App(connector=connector)
        self.task = self.app.task(name="noop")(job)
        await self.app.open_async()

    async def close(self) -> None:
        await self.app.close_async()

    async def install(self) -> None:
        await self.app.schema_manager.apply_schema_async()

    async def enqueue(self, i: int) -> None:
        await self.task.defer_async(i=i)

    async def enqueue_many(self, numbers: range) -> None:
        await self.task.batch_defer_async(*({"i": i} for i in numbers))

    async def work(self) -> None:
        await self.connect(self.settings.pop("pool"))
        events.emit("ready")
        await self.app.run_worker_async(**self.settings)


if __name__ == "__main__":
    ProcrastinateAdapter().main()
