"""How long workers have held a run, less the time in which it might have been parked."""

import time

SHORT_WAIT_SECONDS = 2
"""A run whose next timer is this near stays in memory."""


class Stopwatch:
    def __init__(self, seconds: float) -> None:
        self._began = time.monotonic() - seconds
        self._idle_since: float | None = None

    @property
    def seconds(self) -> float:
        return (self._idle_since or time.monotonic()) - self._began

    def pause(self) -> None:
        self._idle_since = self._idle_since or time.monotonic()

    def excuse_pause(self) -> None:
        """The pause so far will never count."""
        if since := self._idle_since:
            self._idle_since = time.monotonic()
            self._began += self._idle_since - since

    def resume(self) -> None:
        """A short pause that was not excused counts, or a run could poll in memory for ever."""
        if self._idle_since and time.monotonic() - self._idle_since > SHORT_WAIT_SECONDS:
            self.excuse_pause()
        self._idle_since = None
