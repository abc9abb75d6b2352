"""Wakes one waiting consumer for each new job, since all but one would ask Redis in vain."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from stepfleet.store.notices import Notices


class IdleConsumers:
    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._lines: dict[str, list[asyncio.Event]] = {}

    @contextmanager
    def in_line(self, channel: str) -> Iterator[asyncio.Event]:
        """Gives an event that is set when it is this consumer's turn to look for a job."""
        line, turn = self._lines.setdefault(channel, []), asyncio.Event()
        line.append(turn)

        def on_notice(_: str | None) -> None:
            if line[0] is turn:  # all in the line hear of it
                _wake_next(line)

        try:
            with self._notices.listen(channel, on_notice):
                yield turn
        finally:
            line.remove(turn)
            _wake_next(line)  # this one may have been woken for a job that it did not take
            if not line:
                del self._lines[channel]


def _wake_next(line: list[asyncio.Event]) -> None:
    if turn := next((turn for turn in line if not turn.is_set()), None):
        turn.set()
