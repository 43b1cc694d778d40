"""How a worker's log looks."""

import logging
import sys
import textwrap
import time
from collections.abc import Iterable, Mapping
from typing import Any, TextIO

from dbqueue import safe_json
from dbqueue.settings import Settings
from dbqueue.text import printable

# What a record has beyond these came from `extra=`.
_BUILT_IN = {*vars(logging.LogRecord("", 0, "", 0, "", None, None)), "message", "asctime"}


class Handler(logging.StreamHandler[TextIO]):
    """Text from a job stays on its own line, or is indented under it: it cannot forge an entry."""

    def __init__(self, as_json: bool) -> None:
        super().__init__(sys.stderr)
        self.as_json = as_json
        self.setFormatter(JsonFormatter() if as_json else TextFormatter())

    # These two write many INFO entries at once. A LogRecord costs more than a quick job.

    def write_messages(self, messages: Iterable[str]) -> None:
        start = f"{_stamp(time.time())} INFO    "
        self._write([f"{start}{message}\n" for message in messages])

    def write_objects(self, logger: str, entries: Iterable[Mapping[str, Any]]) -> None:
        start = {"time": _stamp(time.time()), "level": "info", "logger": logger}
        self._write([safe_json.dumps({**start, **entry}) + "\n" for entry in entries])

    def _write(self, lines: list[str]) -> None:
        assert self.lock is not None
        with self.lock:
            self.stream.write("".join(lines))
            self.stream.flush()


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        source = "" if record.name.partition(".")[0] == "dbqueue" else f"{record.name}: "
        job_id = getattr(record, "job_id", None)
        if job_id is not None and not (record.name == "dbqueue.jobs" and hasattr(record, "job")):
            source += f"[job {job_id}] "
        line = f"{_stamp(record.created)} {record.levelname:<7} {source}{record.getMessage()}"
        details = _details(self, record)
        return printable(line) + (f"\n{indented(details)}" if details else "")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, Any] = {
            "time": _stamp(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if details := _details(self, record):
            entry["traceback"] = details
        for name, value in vars(record).items():
            if name not in _BUILT_IN and not (name == "job_id" and value is None):
                entry.setdefault(name, value)
        return safe_json.dumps(entry)


def configure(settings: Settings) -> None:
    """Where the app has set up logging itself, that stands, unless JSON is asked for."""
    as_json = settings.log_format == "json"
    level = settings.log_level.upper()
    logging.basicConfig(level=level, handlers=[Handler(as_json)], force=as_json)
    if as_json:
        logging.captureWarnings(True)
    logging.getLogger("dbqueue").setLevel(level)
    logging.getLogger("watchfiles").setLevel(logging.WARNING)


def sole_handler(logger: logging.Logger) -> Handler | None:
    """Our handler, if nothing else would see the logger's records, or hold them back."""
    handlers = []
    current: logging.Logger | None = logger
    while current is not None:
        handlers += current.handlers
        current = current.parent if current.propagate else None
    only = handlers[0] if len(handlers) == 1 and not logger.filters else None
    if not isinstance(only, Handler) or only.filters or only.level > logging.INFO:
        return None
    return only if isinstance(only.formatter, TextFormatter | JsonFormatter) else None


def indented(text: str) -> str:
    return "\n".join(f"    {printable(line)}" for line in text.splitlines())


def _details(formatter: logging.Formatter, record: logging.LogRecord) -> str:
    if record.exc_info:
        traceback = formatter.formatException(record.exc_info)
    else:
        traceback = textwrap.dedent(record.exc_text or "")
    return "\n".join(filter(None, [traceback, record.stack_info]))


def _stamp(at: float) -> str:
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(at))}.{int(at % 1 * 1000):03}Z"
