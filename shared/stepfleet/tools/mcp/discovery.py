"""Asks servers for their tools, as a step. So a run keeps what it found, on any worker."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.errors import RunError, ToolError, suggest
from stepfleet.messages import ToolSpec
from stepfleet.tools.artifacts import FETCH_TOOL
from stepfleet.tools.fetch_artifact import fetch_tool
from stepfleet.tools.mcp.executor import McpExecutor, pool_of
from stepfleet.tools.mcp.server import McpServer
from stepfleet.tools.names import valid_name
from stepfleet.tools.tool import Tool

Servers = tuple[McpServer, ...]


@dataclass(frozen=True, slots=True)
class Found:
    tools: dict[str, Tool] = field(default_factory=dict)
    down: list[McpServer] = field(default_factory=list)

    def beside(self, own: Mapping[str, Tool]) -> dict[str, Tool]:
        """An agent's own tools and these, with the means to read a large result."""
        if not self.tools or FETCH_TOOL in own:
            return {**own, **self.tools}
        return {**own, **self.tools, FETCH_TOOL: fetch_tool()}

    def told(self, system: str) -> str:
        """The reason stays out of the prompt, since a server's words are in it."""
        if not self.down:
            return system
        names = ", ".join(server.name for server in self.down)
        notice = (
            f"These MCP servers are unavailable, so their tools are missing: {names}. "
            "If the task needs them, say so."
        )
        return f"{system}\n\n{notice}" if system else notice


def checked_servers(servers: Iterable[McpServer], own_tools: Iterable[str]) -> Servers:
    by_name: dict[str, McpServer] = {}
    for server in servers:
        if not isinstance(server, McpServer):
            raise ValueError(f"mcp_servers must hold McpServer objects, not {server!r}")
        if by_name.setdefault(server.name, server) is not server:
            raise ValueError(f"mcp_servers has two servers named {server.name!r}")
        for name in own_tools:
            if name.startswith(server.prefix):
                raise ValueError(f"tool {name!r} is named like one of {server.name}'s. Rename it")
    return tuple(by_name.values())


async def discover(ctx: Context, servers: Servers) -> Found:
    """What a runner above has found and provided under `servers`, or else a new step."""
    if (found := ctx.inherited.get(servers)) is not None:
        assert isinstance(found, Found)
        return found
    ctx = ctx.child("#mcp")
    recorded = await ctx.step("mcp_tools", lambda: _ask_all(ctx, servers))
    found = Found()
    for server in servers:
        if (tools := recorded.get(server.name)) is None:
            found.down.append(server)
        for name, about in (tools or {}).items():
            tool = _as_tool(server, name, about)
            found.tools[tool.name] = tool
    return found


async def _ask_all(ctx: Context, servers: Sequence[McpServer]) -> dict[str, Any]:
    pool, tenant = await pool_of(ctx.runtime), ctx.run.principal.tenant
    targets = [server.target(ctx.runtime, tenant) for server in servers]
    listings = await asyncio.gather(*map(pool.list_tools, targets), return_exceptions=True)
    found = {}
    for server, listing in zip(servers, listings, strict=True):
        if isinstance(listing, ToolError):
            _report(ctx, server, f"is unavailable: {listing.message}.", fatal=server.required)
            continue
        if isinstance(listing, BaseException):
            raise listing
        wanted = (*listing.tools, *listing.unusable) if server.tools is None else server.tools
        found[server.name] = {name: listing.tools[name] for name in wanted if name in listing.tools}
        if missing := [name for name in wanted if name not in listing.tools]:
            why = listing.unusable.get(missing[0]) or suggest(missing[0], listing.tools)
            reason = f"has no usable tool {missing[0]!r}: {why}"
            _report(
                ctx, server, reason, fatal=server.required and bool(server.tools), tools=missing
            )
    return found


def _report(ctx: Context, server: McpServer, reason: str, *, fatal: bool, **about: Any) -> None:
    message = f"The MCP server {server.name} {reason}"
    if fatal:
        raise RunError("mcp_unavailable", message)
    ctx.emit_live("mcp.unavailable", server=server.name, message=message, **about)


def _as_tool(server: McpServer, name: str, about: dict[str, Any]) -> Tool:
    return Tool(
        ToolSpec(valid_name(server.prefix + name), about["description"], about["schema"]),
        McpExecutor(server, name, about["schema"]),
        timeout=server.timeout,
        idempotent=name in server.idempotent_tools,
        spill=server.spill,
    )
