"""The format of a run's log.

One commit is one stream entry with two fields of JSON lines: `events`, which is public, and
`steps`, which never leaves the store. A step whose result is announced keeps that result in its
event alone, so nothing is stored twice.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from stepfleet.codec import decode, encode
from stepfleet.events import Event

Effect = tuple[str, ...]
"""The name of a Lua function in `effects`, then its arguments. It runs inside the commit."""

Signal = tuple[str, Any]
"""A name and a value, sent to a run from outside."""


@dataclass(frozen=True, slots=True)
class End:
    status: Literal["succeeded", "failed", "cancelled"]
    output: Any = None
    error: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Park:
    waiting_on: list[dict[str, Any]]
    wake_in_seconds: float | None
    signals_seen: int
    """When the decision was made. The store refuses to park a run that has had more."""


@dataclass(frozen=True, slots=True)
class Release:
    """Give the run back to the queue, for any worker to go on with."""

    to_back: bool = False
    """Behind the runs that wait, since it has had its turn."""


Transition = End | Park | Release


@dataclass(slots=True)
class Commit:
    """Written whole or not at all."""

    events: list[bytes] = field(default_factory=list)
    steps: list[bytes] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    progress: bytes = b""
    """The run's usage and unknown outcomes so far."""
    transition: Transition | None = None
    first_event_id: int = 0
    """Set by the log once the commit is stored."""


@dataclass(slots=True)
class History:
    """All that was committed before, as a worker needs it to resume."""

    events: list[bytes] = field(default_factory=list)
    steps: list[bytes] = field(default_factory=list)
    progress: bytes = b""
    signals: list[Signal] = field(default_factory=list)


def event_line(type: str, path: str, data: dict[str, Any]) -> bytes:
    return encode((type, path, time.time_ns() // 1_000_000, data))


def read_events(run_id: str, first_id: int, lines: Sequence[bytes]) -> list[Event]:
    return [
        Event(id, type, run_id, path, from_epoch_ms(at), data)
        for id, (type, path, at, data) in enumerate(map(decode, lines), first_id)
    ]


def from_epoch_ms(milliseconds: int | bytes) -> datetime:
    return datetime.fromtimestamp(int(milliseconds) / 1000, UTC)
