"""Hands requests to the SDK's server. It keeps no session, so any gateway can take any request."""

import asyncio
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Self

from fastapi import Response
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from starlette.types import Message, Receive, Scope, Send

from stepfleet.errors import StepfleetError
from stepfleet.identity import Principal
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.mcp import calls
from stepfleet_gateway.mcp.menus import Agents, Exposed, Menu

RequestContext = ServerRequestContext[Any, Any]

_MENU = "stepfleet.menu"


class McpEndpoint:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        server: Server[Any] = Server(
            "stepfleet",
            version=version("stepfleet"),
            on_list_tools=_list_tools,
            on_call_tool=_call_tool,
            # Or the SDK would list every tool at every call, to look for arguments in headers.
            get_tool_input_schema=lambda _: None,
        )
        self._sdk = StreamableHTTPSessionManager(
            server,
            stateless=True,
            json_response=True,
            json_cancel_on_disconnect=True,
            max_request_body_size=gateway.settings.max_body_bytes,
        )

    @classmethod
    async def start(cls, gateway: Gateway) -> Self:
        endpoint, started = cls(gateway), asyncio.Event()

        async def run() -> None:
            async with endpoint._sdk.run():
                started.set()
                await asyncio.Future()

        gateway.project.runtime.cleanup.callback(asyncio.create_task(run()).cancel)
        await started.wait()
        return endpoint

    async def exchange(self, caller: Principal, agent: str | None, body: bytes) -> Response:
        gateway = self._gateway
        menu = await Exposed.of(gateway, caller, agent) if agent else Agents(gateway, caller)
        return _Exchange(self._sdk, menu, body)


@dataclass
class _Exchange(Response):
    """The SDK answers, from the body that has been read."""

    sdk: StreamableHTTPSessionManager
    menu: Menu
    request_body: bytes
    background = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread: list[Message] = [{"type": "http.request", "body": self.request_body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self.sdk.handle_request({**scope, _MENU: self.menu}, replay, send)


def _menu(ctx: RequestContext) -> Menu:
    assert ctx.request is not None
    menu: Menu = ctx.request.scope[_MENU]
    return menu


async def _list_tools(
    ctx: RequestContext, params: types.PaginatedRequestParams | None
) -> types.ListToolsResult:
    menu, cursor = _menu(ctx), params.cursor if params else None
    try:
        page = await menu.page(cursor or "")
    except StepfleetError as error:
        raise MCPError(types.INTERNAL_ERROR, calls.explain(error)) from None
    if not cursor and menu.caller.has("runs:read"):
        page.tools.append(calls.WAIT_TOOL)
    return page


async def _call_tool(
    ctx: RequestContext, params: types.CallToolRequestParams
) -> types.CallToolResult:
    return await calls.call(_menu(ctx), params, ctx.protocol_version)
