"""The agents that a project serves to each tenant."""

import asyncio
import logging
from collections.abc import Iterable
from dataclasses import replace

from cachetools import LRUCache

from stepfleet.errors import ConfigError, RefusedError
from stepfleet.manifests.definition import Definition
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.files import Draft
from stepfleet.manifests.folders import Folders, unchanged
from stepfleet.manifests.problems import ManifestError
from stepfleet.manifests.resolver import Resolved, Resolver
from stepfleet.runners.runner import Runner
from stepfleet.store import manifests
from stepfleet.store.submissions import Pin

MAX_KEPT = 1024

logger = logging.getLogger(__name__)


class Catalog:
    """A broken manifest fails its own runs, with the reason. The others still serve."""

    def __init__(self, deps: BuildDeps) -> None:
        self._deps = deps
        self._folders = Folders(deps.runtime.settings.overrides_dir)
        self._kept: LRUCache[tuple[str, str], Resolved] = LRUCache(MAX_KEPT)
        self._resolving: dict[tuple[str, str], asyncio.Task[Resolved]] = {}

    async def pin(self, tenant: str, name: str) -> Pin:
        return (await self.resolve(tenant, name)).pin

    async def latest_pin(self, tenant: str, name: str) -> Pin:
        """For a decision that accepting a run will not check again. It costs a round trip."""
        pin, store = await self.pin(tenant, name), self._deps.runtime.store
        if store is None or pin.generation == await manifests.generation(store, tenant):
            return pin
        self.forget(tenant, name)
        return await self.pin(tenant, name)

    async def resolve(self, tenant: str, name: str) -> Resolved:
        """The agent as a new run gets it, usually without asking Redis.

        So it may be older than what the tenant last published. Accepting a run then raises
        `StalePinError`, and the caller calls `forget` and tries again.
        """
        key = tenant, name
        if (kept := self._kept.get(key)) and unchanged(kept.stamps):
            return kept
        # A request shares only a look-up that starts after it came, or it could be refused
        # an agent that had been published by then.
        if key not in self._resolving:
            self._resolving[key] = asyncio.create_task(self._resolve_and_keep(tenant, name))
        return await asyncio.shield(self._resolving[key])

    async def resolve_with(self, resolver: Resolver, tenant: str, name: str) -> Resolved:
        """For lists: the agent as the tenant's `resolver` finds it, built only if it changed."""
        key = tenant, name
        kept = self._kept.get(key)
        if kept and kept.pin.generation == resolver.generation and unchanged(kept.stamps):
            return kept
        resolved = await resolver.resolve(name)
        if key in self._kept or len(self._kept) < MAX_KEPT:  # a list must not evict what is in use
            self._kept[key] = resolved
        return resolved

    def forget(self, tenant: str, name: str) -> None:
        self._kept.pop((tenant, name), None)

    async def resolver(self, tenant: str, given: Iterable[Draft] = ()) -> Resolver:
        """The tenant's agents as they are now, or as they would be with `given` published."""
        return await Resolver.open(replace(self._deps, tenant=tenant), self._folders, given)

    async def build(self, tenant: str, name: str, definition: bytes) -> Runner:
        """The runner for a pinned definition."""
        if definition:
            deps = replace(self._deps, tenant=tenant)
            return Definition.model_validate_json(definition).build(name, deps)
        if name not in self._deps.app.runners:
            raise ConfigError(f"This worker's app has no runner {name!r}.", "unknown_agent")
        return self._deps.app.runners[name]

    async def log_faults(self) -> None:
        """Tells the operator at the start which bundled manifests will be refused."""
        resolver = await self.resolver(self._deps.tenant)
        for name in sorted(resolver.names):
            try:
                await resolver.resolve(name)
            except ConfigError as error:
                logger.error("%s", error.message)

    async def _resolve_and_keep(self, tenant: str, name: str) -> Resolved:
        del self._resolving[tenant, name]
        try:
            resolved = await (await self.resolver(tenant)).resolve(name)
        except ManifestError as error:
            raise RefusedError(422, error.code, error.message) from None
        except ConfigError as error:
            raise RefusedError(404, error.code, f"agent: {error.message}") from None
        self._kept[tenant, name] = resolved
        return resolved
