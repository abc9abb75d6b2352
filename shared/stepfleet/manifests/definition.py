"""All that a run pins: its tree of manifests, with their skills and the soul."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from pydantic import BaseModel

from stepfleet.errors import ConfigError
from stepfleet.inbound import Inbound
from stepfleet.manifests.blocks.model import ModelBlock
from stepfleet.manifests.build import build_agent
from stepfleet.manifests.deps import BuildDeps, SubAgent
from stepfleet.manifests.files import Draft
from stepfleet.manifests.problems import ManifestError
from stepfleet.manifests.registry import patterns
from stepfleet.manifests.schema import Manifest
from stepfleet.manifests.skills import Skill
from stepfleet.runners.runner import Runner

MAX_DEPTH = 16
MAX_AGENTS = 256
"""A sub-agent counts once for each place that it has in the tree."""


class Definition(BaseModel):
    manifests: dict[str, Manifest] = {}
    """By name. A sub-agent that is not here is one of the app's runners."""
    skill_overlays: dict[str, list[str]] = {}
    skills: dict[str, Skill] = {}
    soul: str = ""

    def encode(self) -> bytes:
        return self.model_dump_json(by_alias=True, exclude_unset=True).encode()

    def inbound(self, name: str) -> Inbound:
        blocks = {agent: manifest.spec.auth.inbound for agent, manifest in self.manifests.items()}
        own = blocks.pop(name).build()
        return own.with_sub_agents(block.build(as_sub_agent=True) for block in blocks.values())

    def build(self, name: str, deps: BuildDeps) -> Runner:
        drafts = {name: Draft(manifest) for name, manifest in self.manifests.items()}
        deps = replace(deps, soul=lambda: self.soul, skill=self.skills.__getitem__)
        return Tree(drafts, self.skill_overlays, deps, deps.sub_agent).build(name).runner


@dataclass
class Tree:
    """Builds an agent and all its sub-agents."""

    drafts: dict[str, Draft]
    skill_overlays: dict[str, list[str]]
    deps: BuildDeps
    otherwise: Callable[[str], SubAgent]
    """For a name that has no manifest."""
    _chain: list[str] = field(default_factory=list)
    """The agents that are being built, from the root down."""
    _built: int = 0

    def build(self, name: str, lent: ModelBlock | None = None) -> SubAgent:
        if name not in self.drafts:
            return self.otherwise(name)
        self._admit(name)
        draft, overlay = self.drafts[name], self.skill_overlays.get(name)
        manifest, spec = draft.manifest, draft.manifest.spec
        pattern = patterns().get(spec.pattern)
        if lent and pattern and "model" in pattern.reads:
            spec = spec.model_copy(update={"model": spec.model.or_else(lent)})
            manifest = manifest.model_copy(update={"spec": spec})
        builder = partial(self.build, lent=spec.model if pattern and pattern.lends_model else None)
        deps = replace(self.deps, skill_overlay=overlay, sub_agent_builder=builder)
        self._chain.append(name)
        try:
            runner = build_agent(manifest, deps)
        except ManifestError as error:
            raise ManifestError(draft.with_problems_of_build(error.problems)) from None
        finally:
            self._chain.pop()
        if draft.problems:
            raise ManifestError(draft.with_problems_of_build([]))
        return SubAgent(runner, draft.manifest.metadata.description)

    def _admit(self, name: str) -> None:
        self._built += 1
        if name in self._chain:
            cycle = " → ".join([*self._chain[self._chain.index(name) :], name])
            raise ConfigError(f"the sub-agents form a cycle: {cycle}. Remove one link.")
        if len(self._chain) == MAX_DEPTH or self._built > MAX_AGENTS:
            limits = f"{MAX_DEPTH} levels or {MAX_AGENTS} agents"
            raise ConfigError(f"the tree of sub-agents has over {limits}. Flatten it.")
