"""The public tables as SQLAlchemy objects, for users' own queries.

They are in the schema `dbqueue`. For another, use `schema_translate_map={"dbqueue": ...}`.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Integer,
    MetaData,
    SmallInteger,
    Table,
    Text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from dbqueue.store.database import DEFAULT_SCHEMA

metadata = MetaData(schema=DEFAULT_SCHEMA)


def _shared_columns() -> list[Column[Any]]:
    return [
        Column("id", BigInteger, primary_key=True),
        Column("name", Text, nullable=False),
        Column("args", JSON, nullable=False),
        Column("queue", Text, nullable=False),
        Column("priority", Integer, nullable=False),
        Column("run_at", DateTime(timezone=True), nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("state", Text, nullable=False),
        Column("enqueued_at", DateTime(timezone=True), nullable=False),
        Column("started_at", DateTime(timezone=True)),
        Column("worker_id", BigInteger),
        Column("meta", JSON),
        Column("tags", ARRAY(Text)),
        Column("about", ARRAY(Text)),
        Column("batch_id", BigInteger),
        Column("errors", JSONB),
    ]


jobs = Table(
    "jobs",
    metadata,
    *_shared_columns(),
    Column("deaths", SmallInteger, nullable=False),
    Column("is_async", Boolean, nullable=False),
    Column("notify", Boolean, nullable=False),
    Column("admitted", Boolean, nullable=False),
    Column("cancelling", Boolean, nullable=False),
    Column("timed_out", Boolean, nullable=False),
    Column("claim", BigInteger),
    Column("unique_key", Text),
    Column("concurrency_key", Text),
    Column("rate_key", Text),
    Column("blocked_by", Text),
    Column("unknown_since", DateTime(timezone=True)),
    Column("failed_at", DateTime(timezone=True)),
    Column("error_type", Text),
)

finished_jobs = Table(
    "finished_jobs",
    metadata,
    *_shared_columns(),
    Column("finished_at", DateTime(timezone=True), nullable=False),
    Column("result", JSON),
)
