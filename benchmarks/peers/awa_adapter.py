# mypy: disable-error-code="import-not-found, import-untyped, untyped-decorator"
"""Awa on its queue-storage engine. Telemetry is opt-in and is left off."""

import asyncio
from dataclasses import dataclass
from typing import Any

import awa

from benchmarks import events
from benchmarks.peers.adapter import Adapter, job


@dataclass
class Noop:
    i: int


class AwaAdapter(Adapter):
    async def connect(self) -> None:
        self.client = awa.Client(self.url, max_connections=1)

    async def close(self) -> None:
        self.client.close()

    async def install(self) -> None:
        with awa.Client(self.url) as admin:
            admin.migrate()
            admin.install_queue_storage()  # migrate() alone leaves the older engine active

    async def enqueue(self, i: int) -> None:
        self.client.insert(Noop(i))

    async def enqueue_many(self, numbers: range) -> None:
        self.client.enqueue_many_copy([Noop(i) for i in numbers])

    async def work(self) -> None:
        client = awa.AsyncClient(self.url, 10)

        @client.task(Noop)
        async def noop(claimed: Any) -> None:
            await job(claimed.args.i)

        events.emit("ready")
        await client.start([{"name": "default", **self.settings}])
        await asyncio.Event().wait()


if __name__ == "__main__":
    AwaAdapter().main()
