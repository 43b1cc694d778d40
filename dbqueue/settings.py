"""The commands' settings. A flag beats the environment, which beats the settings file."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from dbqueue.durations import DAY
from dbqueue.errors import Error, SetupError, suggestion
from dbqueue.setting_types import (
    Arguments,
    CatchUp,
    Count,
    Interval,
    LogFormat,
    LogLevel,
    Port,
    Priority,
    Queues,
    Seconds,
    Secret,
    Size,
    Switch,
    Text,
    Total,
    read_as,
)
from dbqueue.urls import DatabaseName

T = TypeVar("T")


@dataclass(frozen=True)
class PoolSettings:
    """One [[workers]] table. What it leaves out comes from the other settings."""

    queues: Queues | None = None
    threads: Count | None = None
    async_slots: Count | None = None
    processes: Count | None = None
    poll_interval: Interval | None = None


@dataclass(frozen=True)
class ScheduleSettings:
    """One [schedules.NAME] table."""

    when: Text
    job: Text
    args: Arguments = field(default_factory=dict)
    timezone: Text = "UTC"
    catch_up: CatchUp = "latest"
    overlap: Switch = True
    queue: Text | None = None
    priority: Priority | None = None


@dataclass(frozen=True)
class Settings:
    """Durations are in seconds, and `max_memory` is in bytes."""

    app: Text | None = None
    database_url: Text | None = field(default=None, repr=False)
    direct_url: Text | None = field(default=None, repr=False)
    schema: Text | None = None

    queues: Queues = "*"
    threads: Count = 10
    async_slots: Count = 100
    processes: Count = 1
    poll_interval: Interval = 1.0
    burst: Switch = False
    shutdown_timeout: Seconds = 25.0
    health_port: Port | None = None
    health_host: Text = "0.0.0.0"
    log_level: LogLevel = "info"
    log_format: LogFormat = "text"
    log_arguments: Switch = False
    max_jobs: Total | None = None
    max_memory: Size | None = None
    reload: Switch = False
    keep_finished: Seconds = 7 * DAY
    keep_failed: Seconds | None = None

    host: Text = "127.0.0.1"
    port: Port = 8765
    password: Secret | None = field(default=None, repr=False)
    read_only: Switch = False

    workers: tuple[PoolSettings, ...] = ()
    schedules: Mapping[str, ScheduleSettings] = field(default_factory=dict)

    # Where values came from. These are no settings themselves.
    from_flags: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    from_environment: frozenset[str] = field(default=frozenset(), repr=False, compare=False)

    def pools(self) -> list["Settings"]:
        """The settings of each pool of processes that `dbqueue work` runs."""
        overridden = self.from_flags | self.from_environment
        if not self.workers or "queues" in overridden:
            return [self]
        pools = []
        for pool in self.workers:
            own = {k: v for k, v in vars(pool).items() if v is not None and k not in overridden}
            pools.append(replace(self, workers=(), **own))
        return pools

    def resolve_database(self, declared: "DatabaseName | None" = None) -> DatabaseName:
        """The database to use, given the one that the app declares."""
        if declared is not None and "database_url" not in self.from_flags:
            return declared
        if self.database_url is None:
            raise SetupError(
                "No database is named. Set DATABASE_URL, pass --database-url, "
                "or give one to dbqueue.App(...)."
            )
        return self.database_url


_TABLES = ("workers", "schedules")
_SECRET = ("database_url", "direct_url", "password")
_KEYS = [f.name for f in fields(Settings) if f.name not in _TABLES and f.compare]


def load_settings(flags: Mapping[str, object] = {}, config: Path | None = None) -> Settings:
    """Reads `flags` (None means unset), the environment and the settings file."""
    values = _from_file(config)
    environment = _from_environment()
    flagged = read_flags(flags)
    return Settings(
        **values | environment | flagged,
        from_flags=frozenset(flagged),
        from_environment=frozenset(environment),
    )


def read_flags(flags: Mapping[str, object]) -> dict[str, Any]:
    """The flags that are set, checked and converted."""
    values: dict[str, Any] = {}
    for key, value in flags.items():
        if value is not None:
            values |= _checked(Settings, {key: value}, "--" + key.replace("_", "-"))
    return values


def _from_environment() -> dict[str, Any]:
    values: dict[str, Any] = {}
    names = [("database_url", "DATABASE_URL"), *((key, f"DBQUEUE_{key.upper()}") for key in _KEYS)]
    for key, name in names:
        text = os.environ.get(name, "")
        # Kubernetes sets DBQUEUE_PORT=tcp://... in every pod beside a service named dbqueue.
        if text.strip() and not (key.endswith("port") and text.startswith("tcp://")):
            values |= _checked(Settings, {key: text}, name)
    return values


def _from_file(config: Path | None) -> dict[str, Any]:
    usual = (Path(name) for name in ("dbqueue.toml", "pyproject.toml"))
    path = config or next(filter(Path.is_file, usual), None)
    if path is None:
        return {}
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SetupError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    except UnicodeError:
        raise SetupError(f"{path} is not in UTF-8. Save it with that encoding.") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid TOML: {error}.") from None
    table = _table(_ours(table, path), str(path))
    pools = table.pop("workers", [])
    if not isinstance(pools, list):
        raise SetupError(f"{path}: workers takes [[workers]] tables. For a count, set processes.")
    schedules = table.pop("schedules", {})
    if not isinstance(schedules, dict):
        raise SetupError(f"{path}: write each schedule as a [schedules.NAME] table.")
    return _checked(Settings, table, str(path)) | {
        "workers": tuple(
            _built(PoolSettings, pool, f"{path}, [[workers]] number {number}")
            for number, pool in enumerate(pools, 1)
        ),
        "schedules": {
            name: _built(ScheduleSettings, schedule, f"{path}, schedule {name!r}")
            for name, schedule in schedules.items()
        },
    }


def _ours(document: dict[str, Any], path: Path) -> object:
    """[tool.dbqueue] in a file that other tools share, or else the whole file."""
    if "dbqueue" in document:
        raise SetupError(f"{path}: write [tool.dbqueue] in place of [dbqueue].")
    if "tool" not in document and path.name != "pyproject.toml":
        return document
    if stray := [key for key in document if key in (*_KEYS, *_TABLES)]:
        raise SetupError(f"{path}: move {stray[0]} under [tool.dbqueue].")
    tools = document.get("tool", {})
    if isinstance(tools, dict):
        tools = {name: table for name, table in tools.items() if name.lower() == "dbqueue"}
    return _table(tools, f"{path}, tool").get("dbqueue", {})


def _table(table: object, where: str) -> dict[str, Any]:
    """The table with its keys spelled as settings are: `Poll-Interval` is `poll_interval`."""
    if not isinstance(table, dict):
        raise SetupError(f"{where}: expected a table of settings.")
    spelled = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name in spelled:
            raise SetupError(f"{where}: {name!r} is set twice. Remove one.")
        spelled[name] = value
    return spelled


def _built(kind: type[T], table: object, where: str) -> T:
    return kind(**_checked(kind, _table(table, where), where))


def _checked(kind: type[Any], table: Mapping[str, object], where: str) -> dict[str, Any]:
    """The values of `table`, converted to the types of the dataclass `kind`."""
    known = {each.name: each for each in fields(kind) if each.compare}
    values: dict[str, Any] = {}
    for key, value in table.items():
        if key not in known:
            hint = suggestion(key, known) or f" The settings are: {', '.join(known)}."
            raise SetupError(f"{where}: there is no setting {key!r}.{hint}")
        try:
            values[key] = read_as(known[key].type, value)
        except Error as error:
            shown = "that value" if key in _SECRET else f"{value!r:.60}"
            raise SetupError(f"{where}: {key} cannot be {shown}. {error}") from None
    for key, each in known.items():
        if key not in values and each.default is MISSING and each.default_factory is MISSING:
            raise SetupError(f"{where}: {key} is missing. Add it.")
    return values
