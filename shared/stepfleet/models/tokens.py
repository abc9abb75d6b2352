"""Publishes a model's text as it comes."""

import asyncio
from typing import Self

from stepfleet.engine.context import Context

COALESCE_SECONDS = 0.05
UNHEARD = "unheard"
"""Provide it for a call whose text is no part of any answer, such as a summary."""


class TokenEvents:
    """Text after a pause goes out at once. What follows closely is gathered into one event."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._all: list[str] = []
        self._published = 0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, text: str) -> None:
        if UNHEARD in self._ctx.inherited:
            return
        self._all.append(text)
        if self._timer is None:
            self._tick()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
        self._publish()
        if error_type and self._all:
            self._ctx.keep_partial("".join(self._all))

    def _tick(self) -> None:
        self._timer = None
        if self._publish():
            self._ctx.execution.journal.flush()
            self._timer = asyncio.get_running_loop().call_later(COALESCE_SECONDS, self._tick)

    def _publish(self) -> bool:
        text, self._published = "".join(self._all[self._published :]), len(self._all)
        if text:
            self._ctx.emit_live("stream.token", text=text)
        return bool(text)


def withdraw(ctx: Context, path: str) -> None:
    """Tells clients to drop the text of the call at `path`, as another takes its place."""
    Context(ctx.execution, path).emit_live("stream.reset")
