"""How a worker's log looks."""

import logging
import sys
import time
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, TextIO

import orjson

from dbqueue.settings import Settings
from dbqueue.text import printable, storable


class Handler(logging.StreamHandler[TextIO]):
    """Text from a job stays on its own line, or is indented under it: it cannot forge an entry."""

    def __init__(self, as_json: bool) -> None:
        super().__init__(sys.stderr)
        self._line = _json_line if as_json else _text_line

    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        if getattr(record, "job_id", None) is not None:
            fields.setdefault("job_id", record.__dict__["job_id"])
        if record.exc_info:
            fields["traceback"] = logging.Formatter().formatException(record.exc_info)
        return self._line(
            record.created, record.levelname, record.name, record.getMessage(), fields
        )

    def write_many(self, logger: str, entries: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
        """Entries at the INFO level, in one write. A LogRecord costs more than a quick job."""
        now, line = time.time(), self._line
        text = "".join([line(now, "INFO", logger, *entry) + "\n" for entry in entries])
        assert self.lock is not None
        with self.lock:
            self.stream.write(text)
            self.stream.flush()


def configure(settings: Settings) -> None:
    """Where the app has set up logging itself, that stands, unless JSON is asked for."""
    as_json = settings.log_format == "json"
    level = settings.log_level.upper()
    logging.basicConfig(level=level, handlers=[Handler(as_json)], force=as_json)
    logging.getLogger("dbqueue").setLevel(level)
    logging.getLogger("watchfiles").setLevel(logging.WARNING)


def sole_handler(logger: logging.Logger) -> Handler | None:
    """Our handler, if nothing else would see the logger's records."""
    handlers = []
    current: logging.Logger | None = logger
    while current is not None:
        handlers += current.handlers
        current = current.parent if current.propagate else None
    only = handlers[0] if len(handlers) == 1 and not logger.filters else None
    return only if isinstance(only, Handler) and not only.filters else None


def _text_line(at: float, level: str, logger: str, message: str, fields: Mapping[str, Any]) -> str:
    if logger == "dbqueue.jobs" and "job" in fields:
        source = ""
    else:
        source = "" if logger.startswith("dbqueue") else f"{logger}: "
        source += f"[job {fields['job_id']}] " if "job_id" in fields else ""
    line = f"{_second(int(at))}.{int(at % 1 * 1000):03}Z {level:<7} {source}{printable(message)}"
    if "traceback" in fields:
        line += "".join(f"\n    {printable(each)}" for each in fields["traceback"].splitlines())
    return line


def _json_line(at: float, level: str, logger: str, message: str, fields: Mapping[str, Any]) -> str:
    entry = {
        "time": f"{_second(int(at))}.{int(at % 1 * 1000):03}Z",
        "level": level.lower(),
        "logger": logger,
        "message": message,
        **fields,
    }
    try:
        return orjson.dumps(entry, default=str).decode()
    except TypeError:  # a lone surrogate
        return orjson.dumps({k: storable(str(v), 10**6) for k, v in entry.items()}).decode()


@lru_cache(maxsize=2)
def _second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
