"""Claiming jobs for one pool."""

from collections import deque
from time import monotonic
from typing import NamedTuple

from dbqueue.running.run import Claim, Run
from dbqueue.store import workers
from dbqueue.store.claiming import Source, Stretch, claim_jobs
from dbqueue.store.connection import Connection
from dbqueue.worker.completer import Completer
from dbqueue.worker.intake import Intake
from dbqueue.worker.lanes import Lane, Lanes
from dbqueue.worker.loop import Backoff, Chore
from dbqueue.worker.pace import Pace
from dbqueue.worker.pools import Pool
from dbqueue.worker.sessions import WorkerHost

LARGEST_CLAIM = 1000
# A job that was claimed ahead and has not started by then goes back, for another worker to take.
STALE = 0.1
# A claim whose answer was lost may still be under way in the database for this long.
DOUBT = 120.0


class Room(NamedTuple):
    limit: int
    free: int  # slots; at least 1, so that an empty claim means an empty queue
    seats: int  # jobs that will start soon


class Feed(Chore):
    def __init__(
        self,
        host: WorkerHost,
        pool: Pool,
        queues: str,
        poll_interval: float,
        intake: Intake,
        completer: Completer,
    ) -> None:
        self.pool = pool
        self.lanes = Lanes(queues)
        self.stopped = False
        self._host = host
        self._intake = intake
        self._completer = completer
        self._pace = Pace(pool)
        self._poll_interval = poll_interval
        self._backoff = Backoff(0.005, poll_interval)
        self._parked = 0  # by the last claim
        self._ahead: deque[tuple[float, Run]] = deque()  # the last run of each claim, and its time
        self._doubtful: dict[int, float] = {}
        self._doubts_due = 0.0
        pool.on_room = self.wake

    def hurry(self, within: float = 0) -> None:
        """There is news of jobs."""
        self._backoff.reset()
        self.wake_within(within) if within else self.wake()

    def step(self, db: Connection) -> float:
        self.pool.low_water = -1
        self._hand_back_stale()
        if self._doubtful:
            self._release_doubtful(db)
        pause = self._poll_interval if self.stopped else self._refill(db)
        return min(pause, STALE / 2) if self._ahead or self._doubtful else pause

    def _refill(self, db: Connection) -> float:
        pool = self.pool
        ahead = self._pace.ahead()
        low_water = pool.size + ahead // 2 - 1
        held = len(pool.held)
        if held > low_water:
            return self._await_room(low_water)
        if self._completer.is_behind(self.wake):
            return self._poll_interval
        free = max(pool.size - held, 0)
        seats = pool.size + ahead - held
        # Jobs that get parked take no slot, so a run of them is worked off in growing claims.
        wanted = min(seats + 2 * self._parked, LARGEST_CLAIM, self._intake.allowance)
        self._parked = 0
        claimed, more = self._claim(db, wanted, free, seats)
        if claimed:
            self._backoff.reset()
        if more:
            return 0
        if claimed and claimed >= free:  # it may have stopped at a job that must not wait
            return self._await_room(pool.size - 1)
        return min(self._backoff.next(), *(lane.cursor.pause() for lane in self.lanes.all))

    def _await_room(self, low_water: int) -> float:
        self.pool.low_water = low_water
        return 0 if len(self.pool.held) <= low_water else self._poll_interval

    def _claim(self, db: Connection, wanted: int, free: int, seats: int) -> tuple[int, bool]:
        """Returns how many it claimed, and whether there may be more."""
        claimed = 0
        dry: set[Lane] = set()
        for lane, share in self.lanes.shares(wanted):
            share = min(share, wanted - claimed)
            if share <= 0 or lane in dry:
                continue
            stretches, limit = lane.cursor.plan(share)
            count = 0
            for stretch in stretches:
                if count < limit:
                    taken = claimed + count
                    room = Room(limit - count, max(free - taken, 1), seats - taken)
                    count += self._claim_from(db, lane, stretch, room)
            claimed += count
            self.lanes.note(lane, count, count < limit)
            if count == limit < share:
                return claimed, True  # only a probe: this lane still goes before the next
            if count < limit:
                dry.add(lane)
                if count and claimed >= free and not self.lanes.weighted:
                    break  # it may have stopped at a job that must not wait
        return claimed, 0 < wanted == claimed

    def _claim_from(self, db: Connection, lane: Lane, stretch: Stretch | None, room: Room) -> int:
        source = Source(lane.queue, lane.pattern, self.pool.is_async)
        token = self._host.new_claim()
        db.open()  # a failure to connect leaves no doubt
        began = monotonic()
        try:
            found = claim_jobs(db, self._host.id, token, source, stretch, room.limit, room.free)
            claim = Claim(self._host, token, found.at)
            runs, parked = self._intake.sort(db, self.pool, found.rows, claim, room.seats)
        except BaseException:
            self._doubtful[token] = began + DOUBT
            raise
        for pool, own in runs.items():
            pool.submit(own)
            self._ahead.append((monotonic(), own[-1]))
        self._pace.submitted(len(runs.get(self.pool, ())))
        self._pace.round_trip = monotonic() - began
        self._parked += parked
        count = len(found.rows)
        lane.cursor.learn(stretch, found, ran_dry=count < min(room.free, room.limit))
        return count

    def _hand_back_stale(self) -> None:
        ahead = self._ahead
        while ahead and (ahead[0][1].began is not None or ahead[0][1].outcome is not None):
            ahead.popleft()
        if ahead and monotonic() - ahead[0][0] > STALE:
            pool = self._intake.pool_of(ahead.popleft()[1])
            self._completer.hand_back(pool.take_back())
            if pool is self.pool:
                self._pace.overshot()

    def _release_doubtful(self, db: Connection) -> None:
        now = monotonic()
        if now >= self._doubts_due:
            workers.release_claims(db, self._host.id, list(self._doubtful))
            self._doubtful = {
                token: until for token, until in self._doubtful.items() if until > now
            }
            self._doubts_due = now + 1
