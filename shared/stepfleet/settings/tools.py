"""Settings for tools that run elsewhere: bindings, credentials, MCP, sandbox and browser."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from stepfleet.settings.types import HostEntry, HttpUrl, Seconds
from stepfleet.validation import Strict


def _grants(tenants: list[str], tenant: str) -> bool:
    return tenant in tenants or "*" in tenants


class Binding(Strict):
    url: HttpUrl
    """A sandbox or browser service."""
    tenants: list[str] = ["*"]
    """Those whose manifests may name it."""
    credential: str | None = None
    """A name from `credentials`, to send in place of the service token."""

    def serves(self, tenant: str) -> bool:
        return _grants(self.tenants, tenant)


class Credential(Strict):
    hosts: list[HostEntry] = Field(min_length=1)
    """The only hosts that it is sent to, written as in `allow_hosts`."""
    tenants: list[str] = Field(min_length=1)
    """Those whose manifests may name it. `*` is all."""
    token_env: str | None = None
    """The environment variable that holds a static token."""
    token_url: HttpUrl | None = None
    """Where OAuth client credentials are exchanged for a token."""
    client_id: str | None = None
    """The OAuth client's id."""
    client_secret_env: str | None = None
    """The environment variable that holds the OAuth client's secret."""
    scopes: list[str] = []
    """Asked for with each OAuth token."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        oauth = (self.token_url, self.client_id, self.client_secret_env)
        if (any(oauth) or self.scopes) if self.token_env else not all(oauth):
            raise ValueError("give either token_env, or token_url, client_id and client_secret_env")
        return self

    def serves(self, tenant: str) -> bool:
        return _grants(self.tenants, tenant)


class McpCommand(Strict):
    command: list[str] = Field(min_length=1)
    """The program and its arguments. No shell reads them."""
    tenants: list[str] = Field(min_length=1)
    """Those whose manifests may name it. `*` is all."""
    env: dict[str, str] = {}
    """Variables for the program. Of the worker's own it gets only HOME, PATH and the like."""
    secret_env: list[str] = []
    """The worker's variables that the program gets too. Their values are struck from results."""

    def serves(self, tenant: str) -> bool:
        return _grants(self.tenants, tenant)


class SandboxSettings(Strict):
    data_dir: Path = Path(".stepfleet/workspaces")
    """Where workspaces are saved."""
    memory_mb: int = Field(1024, ge=64)
    """For all the processes of one sandbox."""
    disk_mb: int = Field(256, ge=1)
    """For /workspace, and as much again for /tmp. It is held in memory while the sandbox runs."""
    max_processes: int = Field(128, ge=8)
    """Threads count too."""
    max_output_bytes: int = Field(1 << 20, ge=1024, le=4 << 20)
    """A command that prints more is stopped."""
    max_seconds: Seconds = 600
    """The longest that a call may take, whatever its `timeout_ms`."""
    max_sessions: int = Field(32, ge=1)
    """How many sandboxes run at once."""
    idle_seconds: Seconds = 900
    """An unused sandbox is stopped after this long. Its files stay."""
    keep_days: float = Field(7, gt=0)
    """An unused workspace is deleted after this long."""
    preview_url: HttpUrl | None = None
    """How people reach this service. By default, as workers do."""
    preview_seconds: Seconds = 3600
    """How long a preview URL works."""


class BrowserSettings(Strict):
    chromium: str | None = None
    """The program. By default, Chromium or Chrome from PATH."""
    max_seconds: Seconds = 120
    """The longest that a call may take, whatever its `timeout_ms`."""
    max_sessions: int = Field(16, ge=1)
    """How many browser contexts are open at once."""
    idle_seconds: Seconds = 900
    """An unused context is closed after this long, with its cookies."""
