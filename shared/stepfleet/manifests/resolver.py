"""Finds the manifests of an agent's tree. For each name, the first layer that has it wins."""

import asyncio
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from stepfleet.codec import digest
from stepfleet.errors import ConfigError, suggest
from stepfleet.manifests.definition import MAX_AGENTS, Definition, Tree
from stepfleet.manifests.deps import BuildDeps, SubAgent
from stepfleet.manifests.files import Draft, stored_draft
from stepfleet.manifests.folders import Folders, Layer, Stamped, Stamps, skill_among
from stepfleet.manifests.problems import ManifestError, Problem
from stepfleet.manifests.schema import Manifest
from stepfleet.manifests.skills import Skill
from stepfleet.store import manifests
from stepfleet.store.submissions import Pin


@dataclass(frozen=True, slots=True)
class Resolved:
    pin: Pin
    source: str
    """The layer: `tenant`, `tenant_override`, `override`, `bundled`, or `app` for Python."""
    manifest: Manifest | None
    """None for a runner that is written in Python."""
    stamps: Stamps


class Resolver:
    """One tenant's agents, as they are at one moment."""

    def __init__(
        self,
        deps: BuildDeps,
        layers: list[Layer],
        skills: Mapping[str, Stamped[Skill | ManifestError]],
    ) -> None:
        self._deps = deps
        self._layers = layers
        self._skills = skills
        self.generation: str | None = None
        self._published: dict[str, int] = {}
        self._soul = ""

    @staticmethod
    async def open(deps: BuildDeps, folders: Folders, given: Iterable[Draft] = ()) -> Resolver:
        """`given` go before all layers: they are about to be published."""
        layers = await asyncio.to_thread(folders.layers, deps.tenant)
        first = Layer("given", {}, {draft.name: Stamped(draft, {}) for draft in given})
        resolver = Resolver(deps, [first, *layers], await asyncio.to_thread(folders.skills))
        if store := deps.runtime.store:
            # Read first, so that a change during the later reads makes the result stale.
            resolver.generation = await manifests.generation(store, deps.tenant)
            resolver._published = await manifests.active_versions(store, deps.tenant)
            resolver._soul = await manifests.soul(store, deps.tenant)
        return resolver

    @cached_property
    def names(self) -> set[str]:
        published = {name for name, version in self._published.items() if version}
        return published.union(self._deps.app.runners, *(layer.drafts for layer in self._layers))

    async def draft(self, name: str) -> Draft | None:
        """The one manifest, unchecked."""
        hit = self._find(name, await self._active(name))
        return hit[1].value if hit else None

    async def resolve(self, root: str) -> Resolved:
        """Builds the tree to check it. Raises `ManifestError` with all that is wrong."""
        stamps = {path: stamp for each in self._layers for path, stamp in each.stamps.items()}
        drafts: dict[str, Draft] = {}
        overlays: dict[str, list[str]] = {}
        source, number = "app", 0
        waiting, seen = deque([root]), {root}
        while waiting and len(drafts) <= MAX_AGENTS:
            name = waiting.popleft()
            active = await self._active(name)
            if not (hit := self._find(name, active)):
                continue
            layer, found = hit
            drafts[name] = found.value
            stamps |= found.stamps
            if active.skill_overlay is not None:
                overlays[name] = active.skill_overlay
            if name == root:
                source, number = layer, active.version
            children = drafts[name].manifest.spec.sub_agents
            waiting += [child for child in dict.fromkeys(children) if child not in seen]
            seen.update(children)
        if root not in drafts:
            self._from_app(root)  # or it is unknown, which raises
            return Resolved(Pin(generation=self.generation), source, None, stamps)

        checked = self._checked(root, drafts, overlays, stamps)
        definition, inbound = checked.encode(), checked.inbound(root)
        manifest = drafts[root].manifest
        version = manifest.metadata.version or str(number or digest(definition)[:12])
        traced = all(each.spec.observability.trace for each in checked.manifests.values())
        keeps_threads = manifest.spec.memory.checkpointer != "none"
        pin = Pin(version, definition, self.generation, keeps_threads, inbound, traced)
        return Resolved(pin, source, manifest, stamps)

    def _checked(
        self, root: str, drafts: dict[str, Draft], overlays: dict[str, list[str]], stamps: Stamps
    ) -> Definition:
        """Holds the skills and the soul only if the build asks for them."""
        skills: dict[str, Skill] = {}
        soul = ""

        def take_skill(name: str) -> Skill:
            found = skill_among(self._skills, name)
            stamps.update(found.stamps)
            return skills.setdefault(name, found.value)

        def take_soul() -> str:
            nonlocal soul
            return (soul := self._soul)

        deps = replace(self._deps, skill=take_skill, soul=take_soul)
        Tree(drafts, overlays, deps, self._from_app).build(root)
        tree = {name: draft.manifest for name, draft in drafts.items()}
        return Definition(manifests=tree, skill_overlays=overlays, skills=skills, soul=soul)

    async def _active(self, name: str) -> manifests.Active:
        store = self._deps.runtime.store
        if store and name in self.names:
            return await manifests.active(store, self._deps.tenant, name)
        return manifests.Active()

    def _find(self, name: str, active: manifests.Active) -> tuple[str, Stamped[Draft]] | None:
        layer = next((layer for layer in self._layers if name in layer.drafts), None)
        if active.manifest and not (layer and layer.source == "given"):
            return "tenant", Stamped(stored_draft(name, active.version, active.manifest), {})
        if layer is None:
            return None
        found = layer.drafts[name]
        if layer.source == "bundled" and name in self._deps.app.runners:
            reason = "the app has a runner of this name. Rename one of them."
            clash = found.value.with_problems_of_build([Problem(("metadata", "name"), reason)])
            found = replace(found, value=replace(found.value, problems=clash))
        return layer.source, found

    def _from_app(self, name: str) -> SubAgent:
        if name not in self._deps.app.runners:
            reason = f"there is no agent {name!r}. {suggest(name, self.names)}"
            raise ConfigError(reason, "unknown_agent")
        return SubAgent(self._deps.app.runners[name])
