import asyncio
import json
from pathlib import Path

import pytest

from stepfleet import RunFailedError, mock
from stepfleet.engine.runtime import Runtime
from stepfleet.manifests.catalog import Catalog
from stepfleet.manifests.deps import BuildDeps
from stepfleet.runners.runner import run_in_process
from stepfleet.settings import Settings
from tests.apps import declared
from tests.support.fleet import manifest


class Folder:
    """A project on disk that is run in this process, with the models `main` and `other`."""

    def __init__(self):
        self.use()

    def use(self, **script):
        self.main, self.other = mock(**script), mock(**script)
        settings = Settings(default_model="main", overrides_dir="overrides")
        self.models = {"main": self.main, "other": self.other}
        self.runtime = Runtime(settings, models=self.models)
        self.catalog = Catalog(BuildDeps(declared.app, self.runtime))

    def write(self, path, content):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())

    def agent(self, name, folder="agents", **spec):
        self.write(f"{folder}/{name}.json", json.dumps(manifest(name, **spec), indent=1))

    def pin(self, name="a", tenant="acme"):
        return asyncio.run(self.catalog.pin(tenant, name))

    def run(self, input="hello", name="a", tenant="acme"):
        """The output, or the error's code in brackets."""

        async def run():
            pin = await self.catalog.pin(tenant, name)
            runner = await self.catalog.build(tenant, name, pin.definition)
            return await run_in_process(runner, input, self.runtime, on_event=self.events.append)

        self.events = []
        try:
            return asyncio.run(run()).output
        except RunFailedError as error:
            self.partial = error.result.output
            return f"[{error.code}]"

    def event(self, type):
        return [event.data for event in self.events if event.type == type][-1]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Folder()
