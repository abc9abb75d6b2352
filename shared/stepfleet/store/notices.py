"""Wakes the tasks that wait for a change in Redis, through one subscriber connection."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from redis.asyncio import ConnectionPool
from redis.exceptions import RedisError

PING_SECONDS = 5
RECONNECT_SECONDS = 0.2

Listener = Callable[[str | None], None]
"""Gets each message, and None whenever messages may have been missed: look at the store again."""


class Notices:
    def __init__(self, pool: ConnectionPool) -> None:
        self._connection = pool.make_connection()  # type: ignore[no-untyped-call]
        self._listeners: dict[str, list[Listener]] = {}
        self._changed = asyncio.Event()
        self._dirty: set[str] = set()
        self._task: asyncio.Task[None] | None = None

    @contextmanager
    def listen(self, channel: str, listener: Listener) -> Iterator[None]:
        self._task = self._task or asyncio.create_task(self._stay_connected())
        listeners = self._listeners.setdefault(channel, [])
        listeners.append(listener)
        if len(listeners) == 1:
            self._mark(channel)
        try:
            yield
        finally:
            listeners.remove(listener)
            if not listeners:
                del self._listeners[channel]
                self._mark(channel)

    async def aclose(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        await self._connection.disconnect(nowait=True)

    def _mark(self, channel: str) -> None:
        self._dirty.add(channel)
        self._changed.set()

    async def _stay_connected(self) -> None:
        while True:
            try:
                async with asyncio.timeout(PING_SECONDS):
                    await self._connection.connect()
                self._dirty = set(self._listeners)
                async with asyncio.TaskGroup() as group:
                    group.create_task(self._write())
                    group.create_task(self._read())
            except* RedisError, OSError:
                self._dirty.clear()
            await self._connection.disconnect(nowait=True)
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _write(self) -> None:
        while True:
            self._changed.clear()
            dirty, self._dirty = self._dirty, set()
            commands = [("SUBSCRIBE" if c in self._listeners else "UNSUBSCRIBE", c) for c in dirty]
            packed = self._connection.pack_commands(commands or [("PING", "")])
            await self._connection.send_packed_command(packed, check_health=False)
            with suppress(TimeoutError):
                async with asyncio.timeout(PING_SECONDS):
                    await self._changed.wait()

    async def _read(self) -> None:
        while True:
            async with asyncio.timeout(3 * PING_SECONDS):
                reply = await self._connection.read_response()
            # With no subscription, a ping is answered with an empty string.
            if reply and reply[0] in (b"message", b"subscribe"):
                # What was published before the subscription took hold was not heard.
                message = reply[2].decode() if reply[0] == b"message" else None
                for listener in tuple(self._listeners.get(reply[1].decode(), ())):
                    listener(message)
