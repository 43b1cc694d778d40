"""The supervisor's dealings with the database on behalf of its children."""

import math
from functools import partial

from dbqueue.store.connection import Connection
from dbqueue.worker import messages
from dbqueue.worker.heartbeat import Heartbeat
from dbqueue.worker.silence import end_if_hopeless
from dbqueue.worker.spawn import Spawned


class Sponsor:
    """Has a heartbeat for each database. There are two while a change to the app's URL rolls in."""

    def __init__(self) -> None:
        self._heartbeats: dict[tuple[str, str], Heartbeat] = {}
        self._wards: dict[Spawned, Heartbeat] = {}

    @property
    def troubled(self) -> bool:
        return any(heartbeat.loop.troubled for heartbeat in list(self._wards.values()))

    @property
    def released_at(self) -> float:
        """When the jobs of the last child to end were back in the queue."""
        return max((each.released_at for each in self._heartbeats.values()), default=-math.inf)

    def vouch_for(self, child: Spawned, hello: messages.Hello) -> None:
        where = (hello.conninfo, hello.schema)
        if where not in self._heartbeats:
            self._heartbeats[where] = Heartbeat(*where, partial(self._look_after, where))
        self._wards[child] = self._heartbeats[where]
        self._wards[child].add(child.id)

    def release(self, child: Spawned) -> None:
        """Its process has ended."""
        if heartbeat := self._wards.pop(child, None):
            heartbeat.remove(child.id, child.death, child.timed_out)

    def step(self) -> None:
        for where, heartbeat in list(self._heartbeats.items()):
            heartbeat.loop.unstick()
            superseded = self._wards and heartbeat not in self._wards.values()
            if superseded and (heartbeat.released_at < math.inf or heartbeat.loop.troubled):
                self._heartbeats.pop(where).loop.stop()

    def close(self) -> None:
        for heartbeat in self._heartbeats.values():
            heartbeat.close()

    def _look_after(self, where: tuple[str, str], db: Connection) -> None:
        for child, heartbeat in self._wards.copy().items():
            if heartbeat is self._heartbeats.get(where):
                end_if_hopeless(db, child)
