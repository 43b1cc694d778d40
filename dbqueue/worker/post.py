"""When a supervisor starts another process."""

from time import monotonic

from dbqueue.settings import Settings
from dbqueue.worker.lanes import Lanes
from dbqueue.worker.spawn import Spawned

MOST_PROCESSES = 10


class Post:
    """One of `--processes`. One child claims jobs for it, while earlier ones finish theirs."""

    def __init__(self, settings: Settings) -> None:
        Lanes(settings.queues)  # a mistake shows before any process starts
        self.settings = settings
        self.children: list[Spawned] = []
        self.failed_starts = 0  # in a row
        self._fill_at = 0.0

    @property
    def is_vacant(self) -> bool:
        """A successor waits for no long job, only until its predecessors have a slot to spare."""
        return (
            all(child.is_ending for child in self.children)
            and sum(child.pulse.load for child in self.children if child.pulse) < 0.999
            and len(self.children) < MOST_PROCESSES
            and monotonic() >= self._fill_at
        )

    def vacate(self, child: Spawned) -> None:
        self.children.remove(child)
        if child.started:
            self.failed_starts = 0
        elif child.failure or child.death:
            self.failed_starts += 1
            self._fill_at = monotonic() + min(0.1 * 2 ** min(self.failed_starts, 10), 30)

    def restart(self, grace: float) -> None:
        self._fill_at = 0
        for child in self.children:
            child.stop(grace)
