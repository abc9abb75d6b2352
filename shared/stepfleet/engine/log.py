"""Where a run's commits go."""

from collections.abc import Callable
from typing import Protocol

from stepfleet.events import Event
from stepfleet.store.entries import Commit, History, Signal, read_events


class Log(Protocol):
    can_park: bool

    async def write(self, commit: Commit, signals_seen: int) -> tuple[bool, list[Signal]]:
        """Whether this process still owns the run, and the signals after those seen."""


class MemoryLog:
    """The log of a run in a script. It lasts as long as the process."""

    can_park = False

    def __init__(self, run_id: str, on_event: Callable[[Event], None] | None = None) -> None:
        self.history = History()
        self._run_id = run_id
        self._on_event = on_event

    async def write(self, commit: Commit, signals_seen: int) -> tuple[bool, list[Signal]]:
        commit.first_event_id = first_id = len(self.history.events) + 1
        self.history.events += commit.events
        self.history.steps += commit.steps
        self.history.progress = commit.progress
        if self._on_event:
            for event in read_events(self._run_id, first_id, commit.events):
                self._on_event(event)
        return commit.transition is None, self.history.signals[signals_seen:]
