"""The connection that reports are read on, and counts that stop early."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import psycopg

from dbqueue.store.connection import Connection
from dbqueue.store.database import Rows

# A queue outruns its statistics, so plans are pinned to the indexes. Sent with every statement,
# because a pooler keeps no session state.
_PINNED = """
    SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = '5s'; SET LOCAL jit = off;
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
    SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL timezone = 'UTC';
"""

CAP = 50_000
_MOST_UNVACUUMED_PAGES = 8000


class Reader(Connection):
    """Its statements change nothing, follow indexes, and give up after five seconds."""

    __slots__ = ()

    def rows(self, sql: str, /, **params: object) -> Rows:
        return super().rows(_PINNED + sql, **params)

    def now(self) -> datetime:
        now: datetime = self.value("SELECT now()")
        return now

    def cap(self, table: str = "jobs") -> int:
        """How many of the table's rows a report can afford to count.

        An index answers alone only for vacuumed pages. Elsewhere each row may cost a page's read.
        """
        sql = f"""
            SELECT pg_relation_size(oid) / 8192 - relallvisible FROM pg_class
            WHERE oid = 'dbqueue.{table}'::regclass
        """
        return CAP if self.value(sql) <= _MOST_UNVACUUMED_PAGES else CAP // 10

    @contextmanager
    def short_transaction(self) -> Iterator[psycopg.Connection[Any]]:
        """A `db` for the library's changes. It does not wait long behind another's lock."""
        with self.atomic():
            self.results("SET LOCAL lock_timeout = '5s'")
            yield self.open()


@dataclass(frozen=True)
class Count:
    value: int
    capped: bool = False  # counting stopped here: there may be more

    @classmethod
    def up_to(cls, cap: int, counted: int) -> "Count":
        """For a query that counted to one past `cap`."""
        return cls(min(counted, cap), counted > cap)

    def __add__(self, other: "Count") -> "Count":
        return Count(self.value + other.value, self.capped or other.capped)

    def __bool__(self) -> bool:
        return self.value > 0 or self.capped

    def __str__(self) -> str:
        return f"{self.value:,}{'+' if self.capped else ''}"
