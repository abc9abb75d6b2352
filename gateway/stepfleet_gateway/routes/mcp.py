"""MCP over streamable HTTP."""

import asyncio
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response

from stepfleet.codec import encode_strict
from stepfleet.errors import RefusedError, as_text
from stepfleet.identity import Principal
from stepfleet_gateway.auth import RunWriter
from stepfleet_gateway.bodies import read_bytes, refuse_many_values
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.problems import headers_of
from stepfleet_gateway.protocol_route import ProtocolRoute


class _McpRoute(ProtocolRoute):
    def refuse(self, refusal: RefusedError) -> Response:
        """JSON-RPC has no code for these, so the HTTP status is the code as well."""
        error = {"code": refusal.status, "message": as_text(f"[{refusal.code}] {refusal.message}")}
        body = encode_strict({"jsonrpc": "2.0", "id": None, "error": error})
        return Response(body, refusal.status, headers_of(refusal), "application/json")


router = APIRouter(tags=["mcp"], route_class=_McpRoute)

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_JSON_RPC = {"requestBody": {"content": {"application/json": {"schema": {"type": "object"}}}}}


@router.post("/mcp", openapi_extra=_JSON_RPC)
async def agents_as_tools(request: Request, caller: RunWriter) -> Response:
    """An MCP server whose tools are the agents that the caller may run."""
    return await _exchange(request, caller, None)


@router.post("/mcp/{agent}", openapi_extra=_JSON_RPC)
async def tools_of_an_agent(request: Request, caller: RunWriter, agent: str) -> Response:
    """An MCP server with the tools that the agent lists in `spec.mcp.expose`."""
    return await _exchange(request, caller, agent)


async def _exchange(request: Request, caller: Principal, agent: str | None) -> Response:
    gateway = Gateway.of(request)
    if origin := request.headers.get("origin"):
        _check_origin(origin, gateway.settings.public_url)
    body = await read_bytes(request)
    refuse_many_values(body)
    loading = gateway.project.runtime.shared(
        "mcp server", lambda: asyncio.create_task(_load(gateway))
    )
    server = await asyncio.shield(loading)
    response: Response = await server.exchange(caller, agent, body)
    return response


async def _load(gateway: Gateway) -> Any:
    # It takes a second, in which other requests go on.
    module = await asyncio.to_thread(import_module, "stepfleet_gateway.mcp.server")
    return await module.McpEndpoint.start(gateway)


def _check_origin(origin: str, public_url: str | None) -> None:
    """The specification asks for this, against DNS rebinding."""
    try:
        host = urlsplit(origin).hostname
    except ValueError:
        host = None
    if host is None or host not in (*_LOOPBACK, urlsplit(public_url or "").hostname):
        raise RefusedError(403, "wrong_origin", "A page on another host may not call /mcp.")
