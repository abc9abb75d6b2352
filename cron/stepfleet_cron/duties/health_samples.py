"""Gives the console's plots their history."""

from stepfleet.engine.runtime import Runtime
from stepfleet.store import health
from stepfleet.store.connection import Store


async def take(store: Store, runtime: Runtime) -> None:
    await health.take_sample(store)
