import json

from stepfleet.engine.runtime import Runtime
from stepfleet.identity import Principal
from stepfleet.manifests.catalog import Catalog
from stepfleet.manifests.deps import BuildDeps
from stepfleet.store import manifests
from tests.apps import declared

ACME = Principal("acme", "a")


async def test_a_list_builds_an_agent_again_only_after_a_change(folder, store):
    runtime = Runtime(folder.runtime.settings, store, models=folder.models)
    catalog = Catalog(BuildDeps(declared.app, runtime))

    async def listed():
        return await catalog.resolve_with(await catalog.resolver("acme"), "acme", "a")

    folder.agent("a")
    first = await listed()
    assert await listed() is first

    folder.agent("a", recursion_limit=3)
    assert (await listed()).manifest.spec.recursion_limit == 3

    await manifests.set_skill_overlay(store, ACME, "a", [])
    assert json.loads((await listed()).pin.definition)["skill_overlays"] == {"a": []}
