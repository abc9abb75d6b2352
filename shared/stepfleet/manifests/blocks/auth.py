"""`spec.auth`."""

from typing import Literal

from stepfleet.errors import ConfigError
from stepfleet.governance.rules import Scope
from stepfleet.identity import Scheme
from stepfleet.inbound import Inbound
from stepfleet.manifests.blocks.base import Block, ToolSource
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.problems import Problems
from stepfleet.tools.credentials import granted


class InboundAuth(Block):
    allow_anonymous: bool = False
    """Takes callers with no credential, if the operator has named a tenant for them."""
    required_scopes: list[Scope] = []
    """The caller needs every one, also when this is a sub-agent. Anonymous callers have none."""
    schemes: list[Literal["api_key", "jwt"]] = []
    """The kinds of credential that it takes. If none is listed, both."""

    def build(self, *, as_sub_agent: bool = False) -> Inbound:
        """A sub-agent that takes every credential leaves anonymous callers to its parent."""
        schemes: set[Scheme] = set(self.schemes or Inbound().schemes)
        if self.allow_anonymous or (as_sub_agent and schemes == Inbound().schemes):
            schemes.add("anonymous")
        return Inbound(frozenset(schemes), frozenset(self.required_scopes))


class OutboundAuth(Block):
    providers: list[str] = []
    """The credentials that the agent may use. If none is listed, any that its tenant is granted."""

    def check(self, deps: BuildDeps, problems: Problems) -> None:
        for index, name in enumerate(self.providers):
            with problems.at("auth", "outbound", "providers", index):
                granted(deps.runtime, name, deps.tenant)

    def admit(self, source: ToolSource) -> None:
        named = getattr(source, "auth", None)
        if named and self.providers and named not in self.providers:
            raise ConfigError(f"{named!r} is not in spec.auth.outbound.providers.")


class Auth(Block):
    inbound: InboundAuth = InboundAuth()
    """Who may run the agent."""
    outbound: OutboundAuth = OutboundAuth()
    """For the calls that the agent's tools make."""
