"""What it costs to find and build an agent, the first time and after that."""

import asyncio
import contextlib
import statistics
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from stepfleet import App, mock
from stepfleet.codec import digest
from stepfleet.engine.runtime import Runtime
from stepfleet.identity import LOCAL
from stepfleet.manifests.catalog import Catalog
from stepfleet.manifests.deps import BuildDeps
from stepfleet.settings import Settings
from stepfleet_workers.held_run import Runners

HEAD = "apiVersion: orchestrator/v1\nkind: Agent\nmetadata: {{name: {}}}\nspec: {}\n"
LEAF = "{tools: [calculator], skills: [{name: tone}], system_prompt: {inline: You help.}}"


def write_project():
    Path("agents").mkdir()
    Path("skills/tone").mkdir(parents=True)
    Path("skills/tone/SKILL.md").write_text("Be brief. " * 200)
    leaves = [f"leaf-{number}" for number in range(10)]
    specs = dict.fromkeys(leaves, LEAF) | {"team": f"{{pattern: router, sub_agents: {leaves}}}"}
    for name, spec in specs.items():
        Path(f"agents/{name}.yaml").write_text(HEAD.format(name, spec))


async def median_ms(work, times):
    took = []
    for _ in range(times):
        start = time.perf_counter()
        await work()
        took.append((time.perf_counter() - start) * 1000)
    return f"{statistics.median(took):.4f} ms"


async def measure(catalog, name):
    tenant = LOCAL.tenant
    definition = (await catalog.pin(tenant, name)).definition

    async def stored_definition(*_):
        return definition

    # Redis is read only on the worker's first build, which is not the one that is timed.
    store = SimpleNamespace(key=lambda *parts: "", execute=stored_definition)
    runners = Runners(SimpleNamespace(store=store, catalog=catalog))
    claim = SimpleNamespace(principal=LOCAL, agent=name, definition=digest(definition))
    await runners.for_claim(claim)
    return [
        await median_ms(lambda: catalog.pin(tenant, name), 5000),
        await median_ms(lambda: runners.for_claim(claim), 5000),
        await median_ms(lambda: catalog.build(tenant, name, definition), 50),
    ]


async def main():
    write_project()
    async with Runtime(Settings(default_model="m"), models={"m": mock()}) as runtime:
        catalog = Catalog(BuildDeps(App(), runtime))
        print("| Agent | Gateway, cached | Worker, cached | Worker, first build |")
        for name in ("leaf-0", "team"):
            print("|", " | ".join([name, *await measure(catalog, name)]), "|")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        asyncio.run(main())
