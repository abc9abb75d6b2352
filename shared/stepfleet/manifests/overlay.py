"""What the skills that a tenant's overlay has taken away would have brought.

A rule that names one of their tools is no typo, here or in a parent, so the agent must still build.
"""

from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from stepfleet.errors import ConfigError
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.schema import Spec
from stepfleet.runners.composition import Recipe
from stepfleet.runners.runner import Runner


@dataclass(frozen=True)
class TakenAway:
    tools: list[str] = field(default_factory=list)
    servers: list[dict[str, Any]] = field(default_factory=list)

    @staticmethod
    def of(spec: Spec, known_tools: Container[str], deps: BuildDeps) -> TakenAway:
        found = TakenAway()
        for ref in spec.skills:
            if deps.leaves_skill(ref.name):
                continue
            # A skill that is not in use need not load, and then no run has pinned it.
            with suppress(ConfigError, KeyError):
                skill = deps.skill(ref.name)
                named = (*skill.tools, *skill.optional_tools)
                found.tools.extend(name for name in named if name in known_tools)
                found.tools.extend(f"peer_{p.name}" for p in skill.peers if not isinstance(p, str))
                found.servers.extend(
                    {"name": server.name, "tools": server.tools}
                    for server in skill.mcp_servers
                    if not isinstance(server, str)
                )
        return found

    def shown_on(self, runner: Runner) -> Runner:
        """In its spec, where the controls of every agent above it look for tools."""
        if not (self.tools or self.servers):
            return runner
        taken_away = {"tools": self.tools, "mcp_servers": self.servers}
        return Recipe(runner.call, **runner.get_spec() | {"taken_away": taken_away})
