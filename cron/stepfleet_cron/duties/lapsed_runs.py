"""Workers do this too. With none alive, it keeps a dead worker's runs from reading as running."""

from stepfleet.engine.runtime import Runtime
from stepfleet.store import leases
from stepfleet.store.connection import Store


async def requeue(store: Store, runtime: Runtime) -> None:
    await leases.sweep(store)
