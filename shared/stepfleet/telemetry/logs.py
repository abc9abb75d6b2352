"""One line an event: JSON for machines, text for people."""

import json
import logging
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime

from stepfleet.settings.telemetry import TelemetrySettings

_PACKAGES = ("", "_gateway", "_workers", "_consumers", "_cron")
_CONTROLS = {c: f"\\x{c:02x}" for c in (*range(32), *range(127, 160)) if chr(c) not in "\n\t"}

_about: ContextVar[Mapping[str, str]] = ContextVar("about")


def about(**ids: str) -> None:
    """Adds these to every line from this task, and from the tasks and threads that it starts."""
    _about.set({name: id for name, id in ids.items() if id})


def configure(service: str, settings: TelemetrySettings) -> None:
    """An app that set up logging when it was imported keeps its own handlers."""
    chosen = settings.log_format
    as_text = chosen == "text" or (chosen == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_Text() if as_text else _Json(service))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    for package in _PACKAGES:
        logging.getLogger(f"stepfleet{package}").setLevel(settings.log_level.upper())


class _Json(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "service": self._service,
            "logger": record.name,
            "message": record.getMessage(),
            **_about.get({}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        run_id = _about.get({}).get("run_id", "")
        run = "" if run_id in record.message else f"{run_id} "
        return f"{self.formatTime(record)} {record.levelname} {run}{record.message}"

    def format(self, record: logging.LogRecord) -> str:
        return super().format(record).translate(_CONTROLS)
