"""What `dbqueue doctor` asks of the server. None of it needs more than an ordinary role."""

from datetime import timedelta
from typing import NamedTuple

from dbqueue.store.database import Database

# Where a holder's start is hidden or it has none, its age in transactions decides.
OLD_IN_TRANSACTIONS = 1_000_000


class Server(NamedTuple):
    version: str
    is_read_only: bool
    autovacuum: bool


class Holder(NamedTuple):
    """Something that keeps vacuum from removing dead rows."""

    kind: str  # session, prepared, slot or standby
    name: str  # a process id, a transaction's gid, or a slot's name
    owner: str | None
    seconds: float | None


class Table(NamedTuple):
    name: str
    live: int
    dead: int
    size: int  # bytes, with the indexes and without large values
    vacuumed_ago: float | None
    autovacuum: bool


class ConnectionLimit(NamedTuple):
    setting: str
    most: int
    used: int
    used_by_dbqueue: int


def server(db: Database) -> Server:
    sql = """
        SELECT split_part(current_setting('server_version'), ' ', 1),
               pg_is_in_recovery() OR current_setting('default_transaction_read_only')::boolean,
               current_setting('autovacuum')::boolean AND current_setting('track_counts')::boolean
    """
    return Server(*db.rows(sql)[0])


def vacuum_holders(db: Database, older_than: float) -> list[Holder]:
    """The oldest first. A writer in another database holds back this one's snapshots too."""
    sql = """
        SELECT CASE backend_type WHEN 'walsender' THEN 'standby' ELSE 'session' END, pid::text,
               concat_ws(', ', usename, nullif(application_name, ''), state),
               date_part('epoch', now() - xact_start) AS seconds
        FROM pg_stat_activity
        WHERE pid <> pg_backend_pid() AND backend_type IS DISTINCT FROM 'autovacuum worker'
          AND (backend_xid IS NOT NULL
               OR backend_xmin IS NOT NULL AND coalesce(datname = current_database(), true))
          AND coalesce(xact_start < now() - :age,
                       greatest(age(backend_xmin), age(backend_xid)) > :transactions)
        UNION ALL
        SELECT 'prepared', gid, owner, date_part('epoch', now() - prepared)
        FROM pg_prepared_xacts WHERE prepared < now() - :age
        UNION ALL
        SELECT 'slot', slot_name, NULL, NULL FROM pg_replication_slots
        WHERE age(xmin) > :transactions
        ORDER BY seconds DESC LIMIT 5
    """
    rows = db.rows(sql, age=timedelta(seconds=older_than), transactions=OLD_IN_TRANSACTIONS)
    return [Holder(*row) for row in rows]


def tables(db: Database) -> list[Table]:
    sql = """
        SELECT stat.relname::text, greatest(n_live_tup, 0), n_dead_tup,
               pg_relation_size(relid) + pg_indexes_size(relid),
               date_part('epoch', now() - greatest(last_vacuum, last_autovacuum)),
               NOT EXISTS (SELECT FROM pg_options_to_table(reloptions)
                           WHERE CASE option_name WHEN 'autovacuum_enabled'
                                 THEN NOT option_value::boolean END)
        FROM pg_stat_user_tables AS stat JOIN pg_class ON pg_class.oid = relid
        WHERE schemaname = :schema AND stat.relname IN ('jobs', 'finished_jobs') ORDER BY 1
    """
    return [Table(*row) for row in db.rows(sql, schema=db.schema)]


def connection_limits(db: Database) -> list[ConnectionLimit]:
    """The server's limit, and those of this role and this database where they have one."""
    sql = """
        WITH limits (setting, most, role, database) AS (
            SELECT 'max_connections', current_setting('max_connections')::int
                   - current_setting('superuser_reserved_connections')::int
                   - coalesce(current_setting('reserved_connections', true)::int, 0),
                   NULL::name, NULL::name
            UNION ALL
            SELECT 'the role''s CONNECTION LIMIT', rolconnlimit, rolname, NULL FROM pg_roles
            WHERE rolname = session_user AND rolconnlimit >= 0
            UNION ALL
            SELECT 'the database''s CONNECTION LIMIT', datconnlimit, NULL, datname FROM pg_database
            WHERE datname = current_database() AND datconnlimit >= 0
        )
        SELECT setting, most, used.* FROM limits, LATERAL (
            SELECT count(*), count(*) FILTER (WHERE application_name ~ '^dbqueue( |$)'
                                                AND datname = current_database())
            FROM pg_stat_activity
            WHERE usename = coalesce(role, usename) AND datname = coalesce(database, datname)
        ) AS used
    """
    return [ConnectionLimit(*row) for row in db.rows(sql)]


def unknown_names(db: Database) -> list[str]:
    """Of jobs that a worker has put back. They wait minutes at most, so they are near the front."""
    sql = """
        SELECT DISTINCT name FROM (
            SELECT name, unknown_since FROM dbqueue.jobs WHERE state = 'scheduled'
            ORDER BY run_at LIMIT 20000) AS front
        WHERE unknown_since IS NOT NULL ORDER BY name LIMIT 10
    """
    return db.column(sql)


def paused_queues(db: Database) -> list[str]:
    return db.column("SELECT queue FROM dbqueue.paused_queues")
