"""An MCP server as an agent declares it, and what that means for one tenant."""

import re
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Literal

from stepfleet.engine.runtime import Runtime
from stepfleet.errors import ConfigError, suggest
from stepfleet.tools.artifacts import Spill
from stepfleet.tools.credentials import Grant
from stepfleet.tools.tool import DEFAULT_TIMEOUT_SECONDS

if TYPE_CHECKING:
    from stepfleet.settings.tools import McpCommand

McpTransport = Literal["http", "sse", "stdio"]

SERVER_NAME = r"^[a-zA-Z0-9-]+(_[a-zA-Z0-9-]+)*$"
"""Never two underscores together or one at the end, so `server__tool` can be read one way only."""
MAX_NAME_CHARS = 40


@dataclass(frozen=True, slots=True)
class Target:
    """Calls with equal targets share a connection. Two tenants never do."""

    tenant: str
    transport: McpTransport
    address: str | tuple[str, ...]
    """A URL, a command line, or the name of the operator's command."""
    guarded: bool = False
    auth: str | None = None
    grant: Grant | None = field(default=None, compare=False)
    command: McpCommand | None = field(default=None, compare=False)


@dataclass(frozen=True, eq=False)
class McpServer:
    """Gives an agent a server's tools, each as `name__tool`."""

    name: str
    url: str | None = None
    _: KW_ONLY
    command: Sequence[str] | str | None = None
    """In place of `url`: a program with its arguments, or a name from `mcp_commands`."""
    transport: McpTransport | None = None
    """By default `http` for a URL and `stdio` for a command."""
    auth: str | None = None
    """The name of one of the operator's credentials."""
    tools: Collection[str] | None = None
    """The only ones to offer, by the server's names for them."""
    idempotent_tools: Collection[str] = ()
    """Those that are safe to run again. What the server says of its tools is not relied on."""
    required: bool = False
    """Fail the run if the server is down, where the model would otherwise be told."""
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    spill: Spill = field(default=Spill(threshold_chars=100_000, preview_chars=8000))
    guarded: bool = False
    """Hold `url` to the address guard. Set it if the URL is not your own choice."""

    def __post_init__(self) -> None:
        if not re.fullmatch(SERVER_NAME, self.name) or len(self.name) > MAX_NAME_CHARS:
            raise ValueError(
                f"MCP server name {self.name!r} must be 1-{MAX_NAME_CHARS} letters, digits and "
                "'-', with single '_' between"
            )
        if bool(self.url) == bool(self.command):
            raise ValueError("give an MCP server either url or command")
        if self.transport not in (None, *(("http", "sse") if self.url else ("stdio",))):
            raise ValueError("transport must be http or sse for a url, and stdio for a command")
        if self.url and not self.url.lower().startswith(("http://", "https://")):
            raise ValueError("url must start with https:// or http://")
        if self.auth and self.command:
            raise ValueError("auth is for a url. Give a command its secrets with secret_env")
        if isinstance(self.tools, str) or isinstance(self.idempotent_tools, str):
            raise ValueError("tools and idempotent_tools must be lists of names")
        if self.tools is not None and (extra := set(self.idempotent_tools) - set(self.tools)):
            raise ValueError(f"idempotent_tools has {min(extra)!r}, which is not in tools")
        if not self.timeout > 0:
            raise ValueError("timeout must be above 0")

    @property
    def prefix(self) -> str:
        return f"{self.name}__"

    def target(self, runtime: Runtime, tenant: str) -> Target:
        """Raises `ConfigError` unless the operator grants the tenant what this names."""
        from stepfleet.settings.tools import McpCommand

        if self.url:
            grant = Grant.of(runtime, self.auth, tenant, self.url)
            transport = self.transport or "http"
            return Target(tenant, transport, self.url, self.guarded, self.auth, grant)
        if not isinstance(self.command, str):
            line = tuple(map(str, self.command or ()))
            own = McpCommand(command=list(line), tenants=[tenant])
            return Target(tenant, "stdio", line, command=own)
        known = {n: c for n, c in runtime.settings.mcp_commands.items() if c.serves(tenant)}
        if self.command not in known:
            raise ConfigError(
                f"no command {self.command!r} under [mcp_commands] is granted to {tenant}. "
                + suggest(self.command, known)
            )
        return Target(tenant, "stdio", self.command, command=known[self.command])
