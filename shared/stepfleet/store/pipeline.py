"""Sends the commands of all of a process's tasks in batches, on one connection.

Redis writes to disk once for a whole batch, which is what makes `appendfsync always` cheap.
"""

import asyncio
from typing import Any

from hiredis import pack_command
from redis import exceptions
from redis.asyncio import ConnectionPool

from stepfleet.errors import StoreUnavailableError

TIMEOUT_SECONDS = 4
BATCH_BYTES = 1 << 20
"""A batch too large to send within the timeout would fail whole, and again on every retry."""

Argument = bytes | str | int | float
Pending = tuple[bytes, asyncio.Future[Any]]
_PASSING_REFUSALS = ("MISCONF", "BUSY ", "NOREPLICAS")


class Pipeline:
    def __init__(self, pool: ConnectionPool) -> None:
        self._connection = pool.make_connection()  # type: ignore[no-untyped-call]
        self._queued: list[Pending] = []
        self._sender: asyncio.Task[None] | None = None

    def execute(self, *command: Argument) -> asyncio.Future[Any]:
        """The command may be sent twice, so it must be safe to repeat."""
        loop = asyncio.get_running_loop()
        reply: asyncio.Future[Any] = loop.create_future()
        self._queued.append((pack_command(command), reply))  # type: ignore[arg-type]
        if self._sender is None:
            self._sender = loop.create_task(self._send_all())
        return reply

    async def aclose(self) -> None:
        if self._sender:
            await asyncio.wait([self._sender])
        await self._connection.disconnect()

    async def _send_all(self) -> None:
        try:
            while self._queued:
                batch = self._take_batch()
                try:
                    async with asyncio.timeout(TIMEOUT_SECONDS):
                        await self._send_with_one_retry(batch)
                except (exceptions.RedisError, OSError) as error:
                    reason = str(error) or f"no answer within {TIMEOUT_SECONDS} s"
                    await self._connection.disconnect(nowait=True)
                    # Those queued meanwhile would only wait for the same answer.
                    batch, self._queued = batch + self._queued, []
                    for _, reply in batch:
                        settle(reply, StoreUnavailableError(f"Redis is unavailable: {reason}"))
        finally:
            self._sender = None

    def _take_batch(self) -> list[Pending]:
        count = size = 0
        while count < len(self._queued) and size < BATCH_BYTES:
            size += len(self._queued[count][0])
            count += 1
        batch, self._queued = self._queued[:count], self._queued[count:]
        return batch

    async def _send_with_one_retry(self, batch: list[Pending]) -> None:
        try:
            await self._send(batch)
        except exceptions.ConnectionError, exceptions.ReadOnlyError:
            # An idle connection may have outlived its server.
            await self._connection.disconnect(nowait=True)
            await self._send([pending for pending in batch if not pending[1].done()])

    async def _connect(self) -> None:
        # Sending would connect too, but without asking Sentinel where to.
        await self._connection.connect()

    async def _send(self, batch: list[Pending]) -> None:
        if not self._connection.is_connected:
            await self._connect()
        await self._exchange(batch)

    async def _exchange(self, batch: list[Pending]) -> None:
        await self._connection.send_packed_command(
            b"".join([command for command, _ in batch]), check_health=False
        )
        for _, reply in batch:
            settle(reply, await self._read_outcome())

    async def _read_outcome(self) -> Any:
        try:
            return await self._connection.read_response()
        except exceptions.ReadOnlyError:
            raise
        except exceptions.ResponseError as error:
            full = isinstance(error, exceptions.OutOfMemoryError)
            passing = full or str(error).startswith(_PASSING_REFUSALS)
            return StoreUnavailableError(f"Redis refused: {error}") if passing else error


def settle(reply: asyncio.Future[Any], outcome: Any) -> None:
    if reply.done():
        return
    if isinstance(outcome, Exception):
        reply.set_exception(outcome)
    else:
        reply.set_result(outcome)
