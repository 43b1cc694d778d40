"""Attempts over time, from the tallies that workers keep by the minute."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from dbqueue.store.reports.reader import Reader


@dataclass(frozen=True)
class Interval:
    start: datetime
    attempts: int
    succeeded: int
    errored: int
    waited: float  # seconds from due to claimed, summed over the attempts

    @property
    def mean_wait(self) -> float | None:
        return self.waited / self.attempts if self.attempts else None


def throughput(
    db: Reader, intervals: int = 60, minutes: int = 1, queue: str | None = None
) -> list[Interval]:
    """The last `intervals` of `minutes` each, the oldest first. The last is still under way."""
    sql = """
        SELECT start, sums.* FROM date_bin(:step, now(), 'epoch') AS latest,
        generate_series(latest - :step * (:intervals - 1), latest, :step) AS start, LATERAL (
            SELECT coalesce(sum(attempts), 0)::bigint, coalesce(sum(succeeded), 0)::bigint,
                   coalesce(sum(errored), 0)::bigint, coalesce(sum(waited), 0)
            FROM dbqueue.throughput
            WHERE minute >= start AND minute < start + :step AND (:queue IS NULL OR queue = :queue)
        ) AS sums ORDER BY start
    """
    rows = db.rows(sql, step=timedelta(minutes=minutes), intervals=intervals, queue=queue)
    return [Interval(*row) for row in rows]
