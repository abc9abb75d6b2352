"""`spec.mcp_servers` and `spec.mcp`."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, model_validator

from stepfleet.errors import ConfigError, suggest
from stepfleet.manifests.blocks.base import Block, ToolSource
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.problems import at
from stepfleet.runners.exposing import Exposing
from stepfleet.runners.runner import Runner
from stepfleet.tools.credentials import check_url
from stepfleet.tools.mcp.server import MAX_NAME_CHARS, SERVER_NAME, McpServer, McpTransport
from stepfleet.tools.tool import Tool


class McpServerBlock(ToolSource):
    name: str = Field(pattern=SERVER_NAME, max_length=MAX_NAME_CHARS)
    """The model sees each of its tools as `name__tool`."""
    url: str | None = None
    """It must be public and https, or be in `allow_hosts`."""
    transport: McpTransport = "http"
    """`stdio` runs the program of this `name` in the operator's `mcp_commands`."""
    auth: str | None = None
    """The name of one of the operator's credentials."""
    tools: list[str] | None = None
    """The only ones to offer, by the server's names for them. By default, all."""
    idempotent_tools: list[str] = []
    """Those that are safe to run again after a crash. Any other runs at most once."""
    required: bool = False
    """Fail the run if the server is down, where the model would otherwise be told."""
    timeout_ms: int = Field(300_000, ge=1, le=86_400_000)
    """How long a call may take."""

    @model_validator(mode="after")
    def _fields_fit_together(self) -> Self:
        if bool(self.url) == (self.transport == "stdio"):
            raise ValueError("give a url for http and sse, and none for stdio")
        self.server()
        return self

    def server(self) -> McpServer:
        return McpServer(
            self.name,
            self.url,
            command=None if self.url else self.name,
            transport=self.transport,
            auth=self.auth,
            tools=self.tools,
            idempotent_tools=self.idempotent_tools,
            required=self.required,
            timeout=self.timeout_ms / 1000,
            guarded=True,
        )

    def build_tools(self, deps: BuildDeps) -> list[Tool]:
        """None, since each run asks the server. This checks that it may."""
        if self.url:
            with at("url"):
                check_url(deps.runtime, self.url)
        with at("auth" if self.url else "name"):
            self.server().target(deps.runtime, deps.tenant)
        return []


class McpBlock(Block):
    expose: list[str] = []
    """The agent's tools that its callers may also call themselves, at `/mcp/{agent}`."""

    def wrap(self, runner: Runner, tools: Sequence[Tool], taken_away: Sequence[str]) -> Runner:
        own = {tool.name: tool for tool in tools}
        for index, name in enumerate(self.expose):
            with at("mcp", "expose", index):
                if name not in own and name not in taken_away:
                    reason = (
                        f"{name!r} is not one of the agent's own tools (an MCP server's are not)."
                    )
                    raise ConfigError(f"{reason} {suggest(name, own)}")
        exposed = [own[name] for name in self.expose if name in own]
        return Exposing(runner, exposed) if self.expose else runner
