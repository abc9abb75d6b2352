"""A bounded set of things that are costly to keep open, one for each conversation."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from stepfleet_consumers.tool_service import failure


class Session(Protocol):
    @property
    def alive(self) -> bool: ...

    async def close(self) -> None: ...


@dataclass
class _Slot[S: Session]:
    opening: asyncio.Task[S]
    users: int = 0
    used_at: float = 0

    @property
    def broken(self) -> bool:
        task = self.opening
        return task.done() and bool(task.exception() or not task.result().alive)


class Sessions[S: Session]:
    def __init__(self, open: Callable[[str], Awaitable[S]], most: int, idle_seconds: float) -> None:
        self._open = open
        self._most = most
        self._idle_seconds = idle_seconds
        self._slots: dict[str, _Slot[S]] = {}
        self._closing: dict[str, asyncio.Task[None]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._slots

    def is_open_or_closing(self, key: str) -> bool:
        return key in self._slots or key in self._closing

    @asynccontextmanager
    async def use(self, key: str) -> AsyncIterator[S]:
        if key in self._slots and self._slots[key].broken:
            self._retire(key)
        if key not in self._slots:
            self._make_room()
            opening = asyncio.create_task(self._open_after(self._closing.get(key), key))
            self._slots[key] = _Slot(opening)
        slot = self._slots[key]
        slot.users += 1
        try:
            yield await asyncio.shield(slot.opening)
        finally:
            slot.users -= 1
            slot.used_at = time.monotonic()

    async def close_idle(self) -> None:
        for key, slot in list(self._slots.items()):
            if not slot.users and time.monotonic() - slot.used_at > self._idle_seconds:
                self._retire(key)

    async def close(self) -> None:
        for key in list(self._slots):
            self._retire(key)
        await asyncio.gather(*self._closing.values(), return_exceptions=True)

    def _make_room(self) -> None:
        if len(self._slots) >= self._most:
            unused = [(slot.used_at, key) for key, slot in self._slots.items() if not slot.users]
            if not unused:
                reason = f"All {self._most} sessions are busy (max_sessions). Try again shortly."
                raise failure("rate_limited", reason)
            self._retire(min(unused)[1])

    async def _open_after(self, closing: asyncio.Task[None] | None, key: str) -> S:
        if closing:  # it may still be saving what the new one will load
            await asyncio.wait([closing])
        return await self._open(key)

    def _retire(self, key: str) -> None:
        opening = self._slots.pop(key).opening

        async def close() -> None:
            try:
                await asyncio.wait([opening])
                if not opening.exception():
                    await opening.result().close()
            finally:
                if self._closing[key] is asyncio.current_task():
                    del self._closing[key]

        self._closing[key] = asyncio.create_task(close())
