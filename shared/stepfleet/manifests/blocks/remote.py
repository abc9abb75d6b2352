"""`spec.containers`, `spec.sandboxes` and `spec.browser_tools`."""

import inspect

from pydantic import Field

from stepfleet.errors import ConfigError, suggest
from stepfleet.manifests.blocks.base import RemoteTool
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.problems import at
from stepfleet.tools.argument_schema import ArgumentSchema
from stepfleet.tools.arguments import schema_of
from stepfleet.tools.credentials import Grant, check_url
from stepfleet.tools.remote import ops
from stepfleet.tools.remote.endpoint import Endpoint
from stepfleet.tools.remote.executors import BrowserExecutor, ContainerExecutor, SandboxExecutor
from stepfleet.tools.tool import Tool

GRACE_SECONDS = 15
"""A service stops a late call itself. Waiting for it to say so makes the outcome known."""


class ServedTool(RemoteTool):
    timeout_ms: int = Field(ops.DEFAULT_TIMEOUT_MS, ge=1, le=86_400_000)
    """How long a call may take."""

    def own_schema(self) -> ArgumentSchema | None:
        with at("args_schema"):
            return ArgumentSchema(self.args_schema) if self.args_schema else None


class ContainerTool(ServedTool):
    gateway_url: str
    """Where the call is posted. It must be public and https, or be in `allow_hosts`."""
    image: str = Field(min_length=1)
    """The image that the gateway is to run."""
    container_tool_name: str | None = None
    """The tool's name at the gateway. By default, `name`."""
    auth: str | None = None
    """The name of one of the operator's credentials."""

    def build_tools(self, deps: BuildDeps) -> list[Tool]:
        url, runtime = self.gateway_url, deps.runtime
        with at("gateway_url"):
            check_url(runtime, url)
        with at("auth"):
            grant = Grant.of(runtime, self.auth, deps.tenant, url)
        endpoint = Endpoint(url, bound=False, idempotent=self.idempotent, grant=grant)
        name = self.container_tool_name or self.name
        executor = ContainerExecutor(endpoint, self.own_schema(), self.image, name)
        return [self.tool(executor, timeout=self.timeout_ms / 1000)]


class BoundTool(ServedTool):
    binding: str
    """The name of a service in the operator's `bindings`."""
    path_prefix: str = Field("", pattern=r"^(/?[\w~-][\w.~-]*)?(/[\w~-][\w.~-]*)*/?$")
    """Goes between the binding's URL and the op."""

    def endpoint(self, deps: BuildDeps, path: str) -> Endpoint:
        known = {n: b for n, b in deps.runtime.settings.bindings.items() if b.serves(deps.tenant)}
        with at("binding"):
            if self.binding not in known:
                hint = suggest(self.binding, known)
                fix = "Add it under [bindings] in stepfleet.toml, or let `stepfleet dev` serve it."
                raise ConfigError(f"unknown binding {self.binding!r}. {hint} {fix}")
            binding = known[self.binding]
            url = "/".join(filter(None, (binding.url, self.path_prefix.strip("/"), path)))
            grant = Grant.of(deps.runtime, binding.credential, deps.tenant, url)
        return Endpoint(url, bound=True, idempotent=self.idempotent, grant=grant)

    @property
    def patience(self) -> float:
        return self.timeout_ms / 1000 + GRACE_SECONDS


class SandboxTool(BoundTool):
    sandbox_tool_name: str | None = None
    """The op, such as `exec` or `write_file`. By default, `name`."""

    def build_tools(self, deps: BuildDeps) -> list[Tool]:
        op = self.sandbox_tool_name or self.name
        endpoint = self.endpoint(deps, "exec")
        executor = SandboxExecutor(endpoint, self.own_schema(), op, self.timeout_ms)
        if (known := ops.SANDBOX_OPS.get(op)) is None:  # another's service may have more
            return [self.tool(executor, self.patience)]
        description = " ".join((inspect.getdoc(known) or "").split())
        return [self.tool(executor, self.patience, description, schema_of(known))]


class BrowserTool(BoundTool):
    op: ops.BrowserOp = "content"
    """What to make of the page."""

    def build_tools(self, deps: BuildDeps) -> list[Tool]:
        endpoint = self.endpoint(deps, self.op)
        executor = BrowserExecutor(endpoint, self.own_schema(), self.op, self.timeout_ms)
        return [self.tool(executor, self.patience, ops.BROWSER_OPS[self.op], schema_of(ops.Visit))]
