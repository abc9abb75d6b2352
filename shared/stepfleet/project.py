"""Opens the project in the current folder, as every service does at its start."""

import importlib
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from stepfleet.app import App
from stepfleet.broker import Doorbell
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import ConfigError
from stepfleet.file_access import describe_read_error, path_exists, raise_if_inaccessible
from stepfleet.hinting import open_store
from stepfleet.manifests.catalog import Catalog
from stepfleet.manifests.deps import BuildDeps
from stepfleet.settings import Settings
from stepfleet.store.connection import Store
from stepfleet.tools.queue import QueueExecutor


@dataclass(frozen=True)
class Project:
    settings: Settings
    app: App
    store: Store
    runtime: Runtime
    catalog: Catalog
    doorbell: Doorbell


def load_app(settings: Settings) -> App:
    name = settings.app or "app"
    try:
        if settings.app is None and not path_exists(Path("app.py")):
            return App()
        module = _import_app_module(name)
    except PermissionError as error:
        if not str(error.filename).endswith(".py"):  # raised by the app's own code
            raise
        raise ConfigError(f"{error.filename}: {describe_read_error(error)}") from None
    if not isinstance(app := getattr(module, "app", None), App):
        raise ConfigError(f"app: module {name!r} must have `app = App()`.")
    for tool in app.tools.values():
        if isinstance(tool.executor, QueueExecutor):
            try:
                tool.executor.check_binding(settings)
            except ConfigError as error:
                raise ConfigError(f"app: tool {tool.name!r}: {error}") from None
    return app


def _import_app_module(name: str) -> ModuleType:
    """Imports `name` from the current directory. Raises `PermissionError` for a private module."""
    sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        # Python also reports a module as missing when its directory cannot be entered.
        raise_if_inaccessible(Path(f"{str(error.name).replace('.', '/')}.py"))
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise ConfigError(f"app: there is no module {name!r} in {Path.cwd()}.") from None


@asynccontextmanager
async def open_project(settings: Settings, app: App) -> AsyncIterator[Project]:
    async with (
        open_store(settings) as (store, doorbell),
        Runtime(settings, store, app.models) as runtime,
    ):
        yield Project(settings, app, store, runtime, Catalog(BuildDeps(app, runtime)), doorbell)
