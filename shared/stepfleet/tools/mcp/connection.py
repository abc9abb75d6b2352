"""One session with an MCP server, shared by every run of a tenant in this process."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from contextvars import Context
from importlib.metadata import version
from typing import Any

import anyio
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Implementation

from stepfleet.engine.runtime import Runtime
from stepfleet.tools.mcp.failures import LOST, McpError, explain
from stepfleet.tools.mcp.http import MAX_ANSWER_BYTES, HttpTransport
from stepfleet.tools.mcp.lines import BOUNDED_UTF_8
from stepfleet.tools.mcp.secrets import Secrets
from stepfleet.tools.mcp.server import Target

Streams = AbstractAsyncContextManager[Any]

OPEN_SECONDS = 20.0
CLOSE_SECONDS = 5
IDLE_SECONDS = 300.0

_US = Implementation(name="stepfleet", version=version("stepfleet"))


class Connection:
    """The SDK's client must be entered and left in one task, so each has a task of its own."""

    def __init__(self, runtime: Runtime, target: Target) -> None:
        self._runtime = runtime
        self._target = target
        names = target.command.secret_env if target.command else ()
        self._secret_env = {name: runtime.settings.environment.get(name, "") for name in names}
        self.secrets = Secrets(*self._secret_env.values())
        self._opened: asyncio.Future[Client | McpError] = asyncio.Future()
        self._changed = asyncio.Event()
        self._users = 0
        self.retired = False
        """It takes no more requests, and closes when those in flight have ended."""
        self.task = asyncio.create_task(self._own(), context=Context())

    async def request[T](self, send: Callable[[Client], Awaitable[T]]) -> T:
        self._users += 1
        try:
            client = await asyncio.shield(self._opened)
            if isinstance(client, McpError):
                raise McpError(client.code, client.reason)
            return await send(client)
        finally:
            self._users -= 1
            self._changed.set()

    def retire(self) -> None:
        self.retired = True
        self._changed.set()

    async def _own(self) -> None:
        try:
            async with asyncio.timeout(OPEN_SECONDS) as deadline, AsyncExitStack() as stack:
                self._opened.set_result(await self._open(stack))
                deadline.reschedule(None)
                await self._until_unwanted()
                deadline.reschedule(asyncio.get_running_loop().time() + CLOSE_SECONDS)
        except TimeoutError:
            self._fail(McpError(LOST, f"it gave no answer within {OPEN_SECONDS:g} s"))
        except Exception as error:
            self._fail(explain(error))
        finally:
            self._fail(McpError(LOST, "the connection was closed"))

    def _fail(self, failure: McpError) -> None:
        self.retired = True
        if not self._opened.done():  # so no tool has been called
            code = "transport_unavailable" if failure.code == LOST else failure.code
            self._opened.set_result(McpError(code, failure.reason))

    async def _until_unwanted(self) -> None:
        while self._users or not self.retired:
            self._changed.clear()
            try:
                async with asyncio.timeout(IDLE_SECONDS):
                    await self._changed.wait()
            except TimeoutError:
                self.retired = self.retired or not self._users

    async def _open(self, stack: AsyncExitStack) -> Client:
        target, url = self._target, str(self._target.address)
        if target.transport == "stdio":
            return await stack.enter_async_context(self._client(self._program()))
        http = HttpTransport(self._runtime, target, self.secrets)
        streams: Streams
        if target.transport == "sse":
            streams = sse_client(
                url, httpx_client_factory=http.client, max_sse_event_size=MAX_ANSWER_BYTES
            )
        else:
            streams = streamable_http_client(
                url,
                http_client=http.client(),
                max_sse_event_size=MAX_ANSWER_BYTES,
                keep_open_on_network_error=True,
            )
        client = await stack.enter_async_context(self._client(streams))
        http.negotiating = False
        return client

    def _program(self) -> Streams:
        command = self._target.command
        assert command
        for name, value in self._secret_env.items():
            if not value:
                raise McpError("permission_denied", f"{name} must be set on the worker")
        program, *arguments = command.command
        env = command.env | self._secret_env
        parameters = StdioServerParameters(
            command=program, args=arguments, env=env, encoding=BOUNDED_UTF_8
        )
        # In a notebook, sys.stderr is no file.
        return stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr)

    def _client(self, streams: Streams) -> Client:
        # Checking a result against its schema would take a second listing, and help no model.
        return Client(
            self._watched(streams),
            mode="legacy" if self._target.transport == "sse" else "auto",
            client_info=_US,
            cache=None,
            validate_tool_results=False,
        )

    @asynccontextmanager
    async def _watched(self, streams: Streams) -> AsyncIterator[Any]:
        """Notices a server's end at once. The SDK would only fail the next call, as lost."""
        sender, receiver = anyio.create_memory_object_stream[Any]()

        async def forward() -> None:
            with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in read:
                    await sender.send(message)
                self.retire()

        async with streams as (read, write), anyio.create_task_group() as tasks, receiver:
            tasks.start_soon(forward)
            yield receiver, write
            tasks.cancel_scope.cancel()
