# mypy: disable-error-code="import-not-found, import-untyped, untyped-decorator"
"""PgQueuer on asyncpg, with its default (fully logged) tables."""

import asyncpg
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Job, PgQueuer, Queries

from benchmarks import events
from benchmarks.peers.adapter import Adapter, job


class PgQueuerAdapter(Adapter):
    async def connect(self) -> None:
        self.connection = await asyncpg.connect(self.url)
        self.queries = Queries(AsyncpgDriver(self.connection))

    async def close(self) -> None:
        await self.connection.close()

    async def install(self) -> None:
        await self.queries.install()

    async def enqueue(self, i: int) -> None:
        await self.queries.enqueue("noop", b"%d" % i)

    async def enqueue_many(self, numbers: range) -> None:
        n = len(numbers)
        await self.queries.enqueue(["noop"] * n, [b"%d" % i for i in numbers], [0] * n)

    async def work(self) -> None:
        if size := self.settings.pop("pool", 0):
            pool = await asyncpg.create_pool(self.url, min_size=size, max_size=size)
            app = PgQueuer(AsyncpgPoolDriver(pool))
        else:
            app = PgQueuer(AsyncpgDriver(await asyncpg.connect(self.url)))

        @app.entrypoint("noop")
        async def noop(claimed: Job) -> None:
            await job(int(claimed.payload))

        events.emit("ready")
        await app.run(**self.settings)


if __name__ == "__main__":
    PgQueuerAdapter().main()
