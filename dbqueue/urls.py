"""From a database as people name it to the connection string that libpq takes.

Neither libpq's URL parser nor SQLAlchemy's reads all that the other does, and both quote the
password in their errors. No error here repeats a value from the URL.
"""

import re
from collections.abc import Iterable
from math import ceil
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import quote, unquote, unquote_plus, urlencode

from psycopg import ProgrammingError, pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from dbqueue.engines import connect_args, uncopyable
from dbqueue.errors import SetupError, WrongType, suggestion

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine
    from sqlalchemy.ext.asyncio import AsyncEngine

DatabaseName: TypeAlias = "str | URL | Engine | AsyncEngine"

# libpq's own defaults take minutes to give up on a host, and hours to notice a dead peer.
_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives": "1",
    "keepalives_idle": "6",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
    "client_encoding": "utf8",
}
_SYNONYMS = {
    "ssl": "sslmode",
    "database": "dbname",
    "username": "user",
    "timeout": "connect_timeout",
}
_SSL_MODES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
_FOR_OTHER_DRIVERS = {
    "async_fallback",
    "command_timeout",
    "pgbouncer",
    "prepare_threshold",
    "prepared_statement_cache_size",
    "statement_cache_size",
}
_LONGEST = 10_000
_EXAMPLE = "postgresql://user:password@host:5432/database"

# The password is greedy, so that one pasted without escapes may hold @, /, ? and #.
_LOGIN = r"(?P<user>[^:/]*)(?::(?P<password>.*))?@"
_HOSTS = r"(?P<hosts>[^/@]*)"
_NAME = r"/(?P<dbname>[^/]*)/?"
_ADDRESSES = (_LOGIN + _HOSTS + _NAME, _LOGIN + _HOSTS, _HOSTS + _NAME, _HOSTS)


def conninfo(database: DatabaseName) -> str:
    """The connection string for dbqueue's own connections to `database`."""
    given = parameters(database)
    if "," in given.get("host", "") + given.get("hostaddr", ""):
        given.setdefault("target_session_attrs", "read-write")
    return make_conninfo("", **(_DEFAULTS | given))


def redacted(conninfo: str) -> str:
    """Who connects where, with nothing secret, for messages."""
    given = parameters(conninfo)
    shown = [
        key for key in ("service", "host", "hostaddr", "port", "dbname", "user") if key in given
    ]
    return make_conninfo("", **{key: given[key] for key in shown}) or "the default database"


def with_database(server: DatabaseName, name: str) -> str:
    """The URL of another database on the same server. libpq and SQLAlchemy both read it."""
    given = parameters(server)
    given.pop("dbname", None)
    login = quote(given.pop("user", ""), safe="")
    if "password" in given:
        login += ":" + quote(given.pop("password"), safe="")
    query = urlencode(given, quote_via=quote, safe="/,")
    return f"postgresql://{login}{'@' if login else ''}/{quote(name)}?{query}".removesuffix("?")


def parameters(database: DatabaseName) -> dict[str, str]:
    """The libpq parameters that `database` states, without dbqueue's defaults."""
    if not isinstance(database, str):
        return _from_sqlalchemy(database)
    if len(database) > _LONGEST or "\0" in unquote(database):
        raise SetupError(f"The database URL holds a NUL or is over {_LONGEST} characters long.")
    text = database.removeprefix("\ufeff").strip()
    if text[:1] in ("'", '"') and text.endswith(text[0]):  # as an env file can leave them
        text = text[1:-1]
    if scheme := re.match(r"([\w+:]+)://", text):
        return _from_url(scheme[1], text[scheme.end() :])
    try:
        if pairs := conninfo_to_dict(text):
            return {key: str(value) for key, value in pairs.items()}
    except (ProgrammingError, UnicodeError):
        pass
    raise _unreadable()


def _from_sqlalchemy(database: object) -> dict[str, str]:
    from sqlalchemy import URL  # the supervisor's process has only strings, and never loads it

    url = getattr(database, "url", database)
    if not isinstance(url, URL):
        raise WrongType(f"The database must be a URL or an Engine, not {type(url).__name__}.")
    _require_postgres(url.drivername)
    given = {"user": url.username, "password": url.password, "dbname": url.database}
    given |= {"host": url.host, "port": str(url.port or "")}
    query = [(key, each) for key, values in url.normalized_query.items() for each in values]
    if url is database:
        return _merged(given, query)
    added = _for_libpq(connect_args(database))
    in_dsn = parameters(added.pop("dsn")) if "dsn" in added else {}
    return in_dsn | _merged(given, query) | _merged({}, list(added.items()))


def _for_libpq(arguments: dict[str, Any]) -> dict[str, str]:
    """Of a driver's arguments, those that say where and how to connect."""
    settings = arguments.pop("server_settings", None) or {}  # asyncpg's form of `options`
    options = [
        "-c " + re.sub(r"([\\\s])", r"\\\1", f"{name}={value}")
        for name, value in settings.items()
        if name != "application_name"
    ]
    found = {"options": " ".join(options)}
    for key, value in arguments.items():
        if value is None or _SYNONYMS.get(key, key) not in ("dsn", *_keywords()):
            continue
        values = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(each, str | int | float | PathLike) for each in values):
            raise uncopyable(f"an object for {key!r} in its connect_args")
        found[key] = ",".join(str(ceil(v) if isinstance(v, float) else v) for v in values)
    return found


def _keywords() -> list[str]:
    return [option.keyword.decode() for option in pq.Conninfo.parse(b"")]


def _from_url(scheme: str, rest: str) -> dict[str, str]:
    _require_postgres(scheme)
    address, *tail = re.split(r"\?(?=\w+=|$)", rest, maxsplit=1)
    match = next(
        filter(None, (re.fullmatch(form, address, re.DOTALL) for form in _ADDRESSES)), None
    )
    if match is None:
        raise _unreadable()
    given: dict[str, str | None] = {k: unquote(v) for k, v in match.groupdict("").items()}
    del given["hosts"]
    hosts, ports = _hosts_and_ports([match["hosts"]])
    given |= {"host": unquote(hosts), "port": ports}
    query = []
    for pair in filter(None, "".join(tail).split("&")):
        key, _, value = pair.partition("=")
        # A plus is a space to SQLAlchemy, and a plus to libpq.
        decode = unquote_plus if "+" in scheme or key == "options" else unquote
        query.append((key, decode(value)))
    return _merged(given, query)


def _merged(address: dict[str, str | None], query: list[tuple[str, str]]) -> dict[str, str]:
    given = {key: value for key, value in address.items() if value}
    known = _keywords()
    options = [(_SYNONYMS.get(key.lower(), key.lower()), value) for key, value in query if value]
    for key, value in options:
        if key == "sslmode":
            given[key] = _SSL_MODES.get(value.lower(), value.lower().replace("_", "-"))
        elif key in known:
            given[key] = value
        elif key not in _FOR_OTHER_DRIVERS:
            if "@" in value:  # more likely the end of a password than an option
                raise _unreadable()
            fix = suggestion(key, known) or " Remove it."
            raise SetupError(f"The database URL has an unknown option, {key!r}.{fix}")
    if listed := [value for key, value in options if key == "host"]:
        given["host"], ports = _hosts_and_ports(listed)
        if ports:
            given["port"] = ports
    if not re.fullmatch(r"[0-9,]*", given.get("port", "")):
        raise _unreadable()
    return given


def _hosts_and_ports(lists: Iterable[str]) -> tuple[str, str]:
    """Turns "a:1,[::1]:2" into libpq's parallel lists, "a,::1" and "1,2"."""
    hosts, ports = [], []
    for entry in ",".join(lists).split(","):
        match = re.fullmatch(r"(\[.*\]|[^:]*):([^:]*)", entry.strip())
        host, port = match.groups() if match else (entry.strip(), "")
        hosts.append(host.removeprefix("[").removesuffix("]"))
        ports.append(port)
    return ",".join(hosts), ",".join(ports) if any(ports) else ""


def _require_postgres(scheme: str) -> None:
    if scheme.lower().partition("+")[0] not in ("postgres", "postgresql"):
        raise SetupError(f"dbqueue needs Postgres, not {scheme!r}. Use a URL like {_EXAMPLE}.")


def _unreadable() -> SetupError:
    return SetupError(
        f"The database URL cannot be read. Write it like {_EXAMPLE}, "
        "with special characters in the password percent-encoded."
    )
