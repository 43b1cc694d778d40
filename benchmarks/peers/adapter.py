"""What an adapter supplies, and the command line that the benchmark drives it by.

    python -m benchmarks.peers.NAME_adapter COMMAND N

BENCH_URL names the database and BENCH_SETTINGS holds the peer's settings as JSON.

    install   creates the schema
    bulk      enqueues N jobs, CHUNK a commit, and prints the seconds that it took
    single    enqueues N jobs, one a commit, and prints the seconds that it took
    paced     enqueues N jobs, GAP seconds apart, and prints when each was sent
    count     runs a worker whose jobs only count
    mark      runs a worker whose jobs report when they start
"""

import asyncio
import json
import os
import sys
from abc import ABC, abstractmethod
from typing import Any

import uvloop

from benchmarks import events
from benchmarks.events import CHUNK, GAP, now

_marking = "mark" in sys.argv


async def job(i: int) -> None:
    if _marking:
        events.emit("start", i)
    else:
        events.count()


class Adapter(ABC):
    def __init__(self) -> None:
        self.url = os.environ["BENCH_URL"]
        self.settings: dict[str, Any] = json.loads(os.environ["BENCH_SETTINGS"])

    @abstractmethod
    async def connect(self) -> None:
        """Open a producer."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def install(self) -> None: ...

    @abstractmethod
    async def enqueue(self, i: int) -> None: ...

    @abstractmethod
    async def enqueue_many(self, numbers: range) -> None: ...

    @abstractmethod
    async def work(self) -> None:
        """Connect, emit "ready", and run `job` until killed."""

    async def bulk(self, n: int) -> float:
        started = now()
        for first in range(0, n, CHUNK):
            await self.enqueue_many(range(first, min(first + CHUNK, n)))
        return now() - started

    async def single(self, n: int) -> float:
        await self.enqueue(-1)
        started = now()
        for i in range(n):
            await self.enqueue(i)
        return now() - started

    async def paced(self, n: int) -> list[float]:
        sent = []
        for i in range(n):
            await asyncio.sleep(GAP)
            sent.append(now())
            await self.enqueue(i)
        return sent

    async def produce(self, command: str, n: int) -> object:
        await self.connect()
        try:
            arguments = () if command == "install" else (n,)
            return await getattr(self, command)(*arguments)
        finally:
            await self.close()

    def main(self) -> None:
        command, n = sys.argv[1:]
        if command in ("count", "mark"):
            uvloop.run(self.work())
        else:
            print(json.dumps(uvloop.run(self.produce(command, int(n)))))
