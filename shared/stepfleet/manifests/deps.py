"""What a manifest is built against."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from stepfleet.app import App
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import ConfigError, suggest
from stepfleet.identity import LOCAL
from stepfleet.runners.runner import Runner

if TYPE_CHECKING:
    from stepfleet.manifests.skills import Skill


@dataclass(frozen=True)
class SubAgent:
    runner: Runner
    description: str = ""


def _skill_on_disk(name: str) -> Skill:
    from stepfleet.manifests.folders import Folders, skill_among

    return skill_among(Folders(None).skills(), name).value


@dataclass(frozen=True)
class BuildDeps:
    """Gateways build too, to validate. So a build needs no key and makes no connection."""

    app: App = field(default_factory=App)
    runtime: Runtime = field(default_factory=Runtime)
    tenant: str = LOCAL.tenant
    """Whose manifest this is. A build is never shared between tenants."""
    soul: Callable[[], str] = str
    skill: Callable[[str], Skill] = _skill_on_disk
    skill_overlay: Collection[str] | None = None
    """The skills that the tenant leaves this agent. None leaves it all."""
    sub_agent_builder: Callable[[str], SubAgent] | None = None
    """By default, sub-agents are the app's runners."""

    def leaves_skill(self, name: str) -> bool:
        return self.skill_overlay is None or name in self.skill_overlay

    def sub_agent(self, name: str) -> SubAgent:
        if self.sub_agent_builder:
            return self.sub_agent_builder(name)
        if name not in self.app.runners:
            raise ConfigError(f"unknown agent {name!r}. {suggest(name, self.app.runners)}")
        return SubAgent(self.app.runners[name])
