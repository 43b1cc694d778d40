"""What the store needs of a connection, and how a statement is addressed to a schema."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

import orjson

from dbqueue.errors import WrongValue

DEFAULT_SCHEMA = "dbqueue"

Rows = Sequence[Sequence[Any]]


class Database(ABC):
    """A connection in some transaction. Statements say `dbqueue.table` and `:parameter`.

    Drivers decode JSON differently, so statements pass and return it as text.
    """

    __slots__ = ("schema",)
    schema: str

    @abstractmethod
    def rows(self, sql: str, /, **params: object) -> Rows:
        """Run one statement that returns rows."""

    def execute(self, sql: str, /, **params: object) -> None:
        """Run one statement that returns none."""
        self.rows(sql, **params)

    @abstractmethod
    def atomic(self) -> AbstractContextManager[object]:
        """Make several statements all or nothing, without ending a transaction that is open."""

    def value(self, sql: str, /, **params: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, **params)
        return rows[0][0] if rows else None

    def column(self, sql: str, /, **params: object) -> list[Any]:
        return [row[0] for row in self.rows(sql, **params)]


def check_schema(schema: str) -> str:
    # The name stands in SQL, in strings there, and in channel names of at most 63 bytes.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,47}", schema):
        raise WrongValue(f"schema {schema!r} must be up to 48 letters, digits, '_' or '-'")
    return schema


def qualify(sql: str, schema: str) -> str:
    """Point every `dbqueue.` name at `schema`."""
    return re.sub(r"\bdbqueue\.", f'"{check_schema(schema)}".', sql)


@lru_cache(maxsize=1024)
def for_psycopg(sql: str, schema: str) -> str:
    return re.sub(r"(?<![:\w]):(\w+)", r"%(\1)s", qualify(sql, schema).replace("%", "%%"))


def as_json(value: object) -> str:
    return orjson.dumps(value).decode()


def as_array(numbers: Sequence[int]) -> str:
    """An array literal for `CAST(:x AS text)::bigint[]`, far quicker than a driver's adapter."""
    return "{" + as_json(numbers)[1:-1] + "}"
