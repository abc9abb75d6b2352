"""Reads the steps in a run's log."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from stepfleet.codec import decode, encode

STARTED = "#started"
"""Ends the path of the record that is committed before a step that must not run twice."""

EventData = dict[tuple[str, str], Any]
"""By type and path."""


@dataclass(slots=True)
class Record:
    kind: str
    signature: str = ""
    value: Any = None
    error: dict[str, Any] | None = None
    at: str = ""
    """Its position, as `order.py` counts. A note has none."""
    given: str = ""
    """A digest of what it depends on."""
    reused: str = ""
    """In a retry: the path of the earlier result that it took over."""


def read_event_data(lines: Iterable[bytes]) -> EventData:
    return {(type, path): data for type, path, _, data in map(decode, lines)}


def read_records(lines: Iterable[bytes], events: EventData) -> dict[str, Record]:
    return dict(read_record(line, events) for line in lines)


def read_record(line: bytes, events: EventData) -> tuple[str, Record]:
    fields = decode(line)
    path, event = fields.pop("path"), fields.pop("event", None)
    if event:
        fields["value"] = {**events[event, path], **fields["value"]}
    return path, Record(**fields)


class RecordsOnDemand(Mapping[str, Record]):
    """For a look at a few steps of a long log: it decodes only the lines that are asked for."""

    def __init__(self, steps: Sequence[bytes], events: Sequence[bytes]) -> None:
        # A line starts with its path, in which a quote would be escaped.
        start = len(b'{"path":')
        self._lines = {line[start : line.index(b',"kind":')]: line for line in steps}
        self._step_lines, self._event_lines = steps, events

    def __getitem__(self, path: str) -> Record:
        return self._read(self._lines[encode(path)])

    def ever_written(self) -> Iterator[Record]:
        """Also those that a later record of the same path has replaced."""
        return map(self._read, self._step_lines)

    def _read(self, line: bytes) -> Record:
        return read_record(line, self._events if b',"event":' in line else {})[1]

    def __iter__(self) -> Iterator[str]:
        return map(decode, self._lines)

    def __len__(self) -> int:
        return len(self._lines)

    @cached_property
    def _events(self) -> EventData:
        return read_event_data(self._event_lines)
