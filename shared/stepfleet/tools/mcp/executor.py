"""Runs one tool of an MCP server."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stepfleet.engine.context import Context
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import ConfigError, ToolError
from stepfleet.tools.argument_schema import ArgumentSchema
from stepfleet.tools.mcp.server import McpServer
from stepfleet.tools.results import DO_NOT_RETRY
from stepfleet.tools.tool import ToolResult, Transport

if TYPE_CHECKING:
    from stepfleet.tools.mcp.pool import Pool


async def pool_of(runtime: Runtime) -> Pool:
    module = await runtime.load("stepfleet.tools.mcp.pool")
    pool: Pool = runtime.shared("mcp pool", lambda: module.Pool(runtime))
    return pool


@dataclass(frozen=True)
class McpExecutor:
    server: McpServer
    name: str
    """The server's own name for the tool."""
    schema: dict[str, Any]
    transport: Transport = "mcp"

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return ArgumentSchema(self.schema).check(arguments)

    async def execute(self, ctx: Context, arguments: dict[str, Any]) -> ToolResult:
        try:
            target = self.server.target(ctx.runtime, ctx.run.principal.tenant)
            return await (await pool_of(ctx.runtime)).call_tool(ctx, target, self.name, arguments)
        except ConfigError as error:  # the operator has taken the grant away since the run began
            return ToolResult.failure("permission_denied", error.message)
        except ToolError as error:
            reason = f"The call to the MCP server {self.server.name} failed: {error.message}."
            if error.code != "outcome_unknown":
                return ToolResult.failure(error.code, reason)
            if self.name in self.server.idempotent_tools:
                return ToolResult.failure("transport_unavailable", reason)
            return ToolResult.failure(error.code, f"{reason} {DO_NOT_RETRY}")
