"""What every trial is given: the server, the sizes, and databases with dbqueue's schema."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from benchmarks.events import STEP
from benchmarks.server import Server, connect
from benchmarks.trial import Figures, say
from dbqueue import migrate

Backdrop = Callable[["Lab", str], None]  # fills the database at a URL


@dataclass
class Lab:
    server: Server
    cleanup: ExitStack
    scale: float
    minutes: float
    series: dict[str, list[Figures]] = field(default_factory=dict)  # saved with the results
    _filled: dict[Backdrop, str] = field(default_factory=dict)

    def size(self, jobs: int) -> int:
        return max(1, round(jobs * self.scale / STEP)) * STEP

    @contextmanager
    def database(self, backdrop: Backdrop | None = None) -> Iterator[str]:
        """The URL of a new database. A backdrop is filled once a run, and copied each time."""
        with self.server.scratch(self._template(backdrop) if backdrop else None) as url:
            migrate.apply(url)
            yield url

    def _template(self, backdrop: Backdrop) -> str:
        if backdrop not in self._filled:
            say(f"filling a database with {backdrop.__name__.replace('_', ' ')}")
            url = self.cleanup.enter_context(self.database())
            backdrop(self, url)
            with connect(url) as db:
                db.execute("VACUUM ANALYZE")  # or autovacuum does it during another trial
            self._filled[backdrop] = url
        return self._filled[backdrop]
