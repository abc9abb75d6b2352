"""Knows when every branch of a run is waiting for something outside."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stepfleet.engine.stopwatch import Stopwatch
from stepfleet.store.entries import Park, Signal

MAX_LISTED = 100


@dataclass(eq=False, slots=True)
class _Wait:
    about: dict[str, Any] | None
    until: float | None
    over: asyncio.Future[None]

    def end(self) -> None:
        if not self.over.done():
            self.over.set_result(None)


class Waits:
    def __init__(self, on_change: Callable[[], None], stopwatch: Stopwatch) -> None:
        self.signals: dict[str, Any] = {}
        self.branches = 1
        """Those that are alive and not merely waiting for their own children."""
        self._stopwatch = stopwatch
        self._on_change = on_change
        self._waits: dict[_Wait, None] = {}
        self._by_name: dict[str, list[_Wait]] = {}

    @property
    def all_blocked(self) -> bool:
        return len(self._waits) >= self.branches

    @property
    def settled(self) -> bool:
        """Like `all_blocked`, but also sees a branch that was woken and has yet to run."""
        return self.all_blocked and not any(wait.over.done() for wait in self._waits)

    def is_awaited(self, name: str) -> bool:
        return name in self._by_name

    def deliver(self, signal: Signal) -> None:
        name, value = signal
        self._stopwatch.excuse_pause()
        self.signals.setdefault(name, value)
        self.wake(name)

    def wake(self, name: str) -> None:
        for wait in self._by_name.pop(name, ()):
            wait.end()

    async def block(
        self, name: str | None, about: dict[str, Any] | None = None, until: float | None = None
    ) -> None:
        """Returns when `name` is woken or the epoch time `until` has come."""
        loop = asyncio.get_running_loop()
        wait = _Wait(about, until, loop.create_future())
        self._waits[wait] = None
        if name is not None:
            self._by_name.setdefault(name, []).append(wait)
        timer = None if until is None else loop.call_later(until - time.time(), wait.end)
        self._on_change()
        try:
            await wait.over
        finally:
            del self._waits[wait]
            self._stopwatch.resume()
            if timer:
                timer.cancel()

    def close(self) -> None:
        self._on_change = lambda: None  # it makes a cycle, as the journal's callbacks do

    def as_parking(self, signals_seen: int) -> Park:
        timers = [wait.until for wait in self._waits if wait.until is not None]
        waiting_on = [wait.about for wait in self._waits if wait.about][:MAX_LISTED]
        return Park(waiting_on, min(timers) - time.time() if timers else None, signals_seen)
