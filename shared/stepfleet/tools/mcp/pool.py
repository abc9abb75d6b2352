"""Lists and calls servers' tools, over connections that are kept."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from mcp import Client

from stepfleet.codec import encode
from stepfleet.engine.context import Context
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import ToolError
from stepfleet.tools.mcp import listing
from stepfleet.tools.mcp.connection import CLOSE_SECONDS, Connection
from stepfleet.tools.mcp.content import result_text
from stepfleet.tools.mcp.failures import MAX_REASON_CHARS, SessionLostError, explain
from stepfleet.tools.mcp.meta import HOPS, IDEMPOTENCY_KEY, REDO
from stepfleet.tools.mcp.secrets import Secrets
from stepfleet.tools.mcp.server import Target
from stepfleet.tools.tool import ToolResult

LISTING_KEPT_SECONDS = 30.0


@dataclass(frozen=True, slots=True)
class _Listed:
    tools: asyncio.Task[listing.Listing]
    at: float

    @property
    def serves(self) -> bool:
        if not self.tools.done():
            return True
        failed = self.tools.cancelled() or self.tools.exception()
        return not failed and time.monotonic() - self.at < LISTING_KEPT_SECONDS


class Pool:
    """Its failures are `ToolError`s whose message is a clause about the server."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._current: dict[Target, Connection] = {}
        self._open: set[Connection] = set()
        self._listed: dict[Connection, _Listed] = {}
        _ = runtime.outbound, runtime.guarded  # made first, so that they close last
        runtime.cleanup.push_async_callback(self._close)

    async def list_tools(self, target: Target) -> listing.Listing:
        """Runs that start together share one listing."""
        connection = self._connection(target)
        listed = self._listed.get(connection)
        if not (listed and listed.serves):
            task = asyncio.create_task(self._list_anew(target))
            task.add_done_callback(lambda task: task.cancelled() or task.exception())
            listed = self._listed[connection] = _Listed(task, time.monotonic())
        return await asyncio.shield(listed.tools)

    async def call_tool(
        self, ctx: Context, target: Target, name: str, arguments: dict[str, Any]
    ) -> ToolResult:
        meta: Any = {IDEMPOTENCY_KEY: ctx.idempotency_key, HOPS: ctx.run.hops + 1}
        if ctx.origin != ctx.run.id:  # a new key would also repeat a run that is still under way
            meta[REDO] = True
        result, secrets = await self._request(
            target, lambda client: client.call_tool(name, arguments, meta=meta)
        )
        text = secrets.struck_from(result_text(ctx, result))
        return ToolResult.failure("provider_error", text) if result.is_error else ToolResult(text)

    async def _list_anew(self, target: Target) -> listing.Listing:
        tools, secrets = await self._request(target, listing.read_pages)
        return await asyncio.to_thread(listing.checked, secrets.struck_from(encode(tools).decode()))

    async def _request[T](
        self, target: Target, send: Callable[[Client], Awaitable[T]]
    ) -> tuple[T, Secrets]:
        connection = self._connection(target)
        try:
            try:
                return await connection.request(send), connection.secrets
            except SessionLostError:  # the server did not look at the request
                connection.retire()
            connection = self._connection(target)
            return await connection.request(send), connection.secrets
        except Exception as error:
            failure = explain(error)
            reason = connection.secrets.struck_from(failure.reason)[:MAX_REASON_CHARS]
            raise ToolError(reason, failure.code) from None

    def _connection(self, target: Target) -> Connection:
        connection = self._current.get(target)
        if connection is None or connection.retired:
            new = connection = self._current[target] = Connection(self._runtime, target)
            self._open.add(new)
            new.task.add_done_callback(lambda _: self._forget(target, new))
        return connection

    def _forget(self, target: Target, connection: Connection) -> None:
        self._open.discard(connection)
        self._listed.pop(connection, None)
        if self._current.get(target) is connection:
            del self._current[target]

    async def _close(self) -> None:
        for listed in self._listed.values():
            listed.tools.cancel()
        for connection in self._open:
            connection.retire()
        if tasks := [connection.task for connection in self._open]:
            for late in (await asyncio.wait(tasks, timeout=CLOSE_SECONDS))[1]:
                late.cancel()
            await asyncio.wait(tasks)
