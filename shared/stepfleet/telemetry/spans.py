"""Spans. Each is made whole when its work has ended, so none is open while a run is parked.

A span's id is derived from the run and the step's path. Any process can therefore name a parent
that another will send, and all that a run stores is one `traceparent`.
"""

import re
import secrets
from dataclasses import dataclass
from random import random
from typing import TYPE_CHECKING, Literal, Self

from stepfleet.codec import digest
from stepfleet.errors import ConfigError
from stepfleet.settings.telemetry import TelemetrySettings

if TYPE_CHECKING:
    from stepfleet.telemetry.otlp import Exporter

Kind = Literal["INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"]
Attributes = dict[str, str | int | float]

_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")
_CODE = re.compile(r"[a-z][a-z_]{0,39}")

exporter: Exporter | None = None
"""None while tracing is off."""


@dataclass(frozen=True, slots=True)
class SpanId:
    trace: str
    span: str
    """Empty above the first span of a trace."""
    sampled: bool = True

    @classmethod
    def parse(cls, traceparent: str) -> Self | None:
        """None for what is not a W3C `traceparent`, which the standard says to ignore."""
        found = _TRACEPARENT.fullmatch(traceparent)
        return cls(found[1], found[2], bool(int(found[3], 16) & 1)) if found else None

    @classmethod
    def new_trace(cls, ratio: float) -> Self:
        return cls(secrets.token_hex(16), "", random() < ratio)

    def child(self, name: str | None = None) -> SpanId:
        """The same name gives the same id in every process. No name gives a new one."""
        return SpanId(self.trace, digest(self.span + name)[:16] if name else secrets.token_hex(8))

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace}-{self.span}-01"


@dataclass(frozen=True, slots=True)
class Span:
    name: str
    kind: Kind
    id: SpanId
    parent: SpanId
    began_ns: int
    ended_ns: int
    attributes: Attributes
    outcome: str = "ok"


def outcome_of(code: str | None) -> str:
    """A tool chooses its own error codes, and could put anything in one."""
    return "ok" if not code else code if _CODE.fullmatch(code) else "error"


def parent_from(traceparent: str) -> SpanId | None:
    """None unless this process exports spans."""
    return SpanId.parse(traceparent) if exporter else None


def send(span: Span) -> None:
    if exporter:
        exporter.send(span)


def enter(span: SpanId) -> None:
    """For the rest of this task, spans that the app makes itself go under this one."""
    if exporter:
        exporter.enter(span)


def start(service: str, settings: TelemetrySettings) -> None:
    global exporter
    if settings.otlp_endpoint:
        try:
            from stepfleet.telemetry.otlp import Exporter
        except ModuleNotFoundError:
            reason = "telemetry.otlp_endpoint needs the extra: pip install 'stepfleet[otlp]'."
            raise ConfigError(reason) from None
        exporter = Exporter(service, settings.otlp_endpoint)


def stop() -> None:
    """Sends what is left."""
    if exporter:
        exporter.close()
