"""Asks MCP servers for their tools once, for all the agents that a pattern starts."""

from collections.abc import Iterable
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.errors import RunError, suggest
from stepfleet.runners.composition import specs_of
from stepfleet.runners.runner import Runner
from stepfleet.tools.mcp.discovery import Servers, discover
from stepfleet.tools.names import covers


class Discovering(Runner):
    def __init__(self, runner: Runner, servers: Servers, ruled: Iterable[str] = ()) -> None:
        """`ruled` has the tools that rules name. Only now can a typo among them be seen."""
        self.runner = runner
        self.servers = servers
        self.ruled = tuple(ruled)

    def describe(self) -> dict[str, Any]:
        return {"children": specs_of({"agent": self.runner})}

    async def execute(self, ctx: Context, input: Any) -> Any:
        found = await discover(ctx, self.servers)
        up = tuple(server.prefix for server in self.servers if server not in found.down)
        for pattern in self.ruled:
            if pattern.startswith(up) and not any(covers(pattern, name) for name in found.tools):
                reason = f"A rule names {pattern!r}, and its MCP server has no such tool."
                raise RunError("invalid_manifest", f"{reason} {suggest(pattern, found.tools)}")
        return await self.runner.call(ctx.providing(self.servers, found), input)
