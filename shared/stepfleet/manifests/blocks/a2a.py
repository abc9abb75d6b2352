"""`spec.a2a` and `spec.peers`."""

from pydantic import Field

from stepfleet.manifests.blocks.base import Block, ToolSource
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.problems import at
from stepfleet.tools.credentials import Grant, check_url
from stepfleet.tools.peers.executor import DEFAULT_DEADLINE_MS, PEER_NAME, peer
from stepfleet.tools.tool import Tool


class Capability(Block):
    id: str = Field(min_length=1, max_length=128)
    """The id and name of a skill on the agent's card."""
    description: str = ""
    """Tells other agents what to ask for."""


class A2A(Block):
    publish: bool = False
    """Serves the agent at `/a2a/<name>`, with a card."""
    capabilities: list[Capability] = []
    """The skills on its card. By default, one that has the agent's name and description."""


class Peer(ToolSource):
    name: str = Field(pattern=f"^{PEER_NAME.pattern}$")
    """The model sees the tool `peer_<name>`."""
    url: str
    """The agent's address, or its card's. It must be public and https, or be in `allow_hosts`."""
    auth: str | None = None
    """The name of one of the operator's credentials."""
    description: str = ""
    """Tells the model when to ask this agent."""
    deadline_ms: int = Field(DEFAULT_DEADLINE_MS, ge=1, le=30 * 86_400_000)
    """How long its task may take before it is cancelled."""

    def build_tools(self, deps: BuildDeps) -> list[Tool]:
        with at("url"):
            check_url(deps.runtime, self.url)
        with at("auth"):
            Grant.of(deps.runtime, self.auth, deps.tenant, self.url)
        return [peer(**dict(self))]
