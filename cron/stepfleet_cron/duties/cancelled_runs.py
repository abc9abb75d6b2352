"""A run whose worker died after it was cancelled ends here, even with no worker alive."""

from stepfleet.engine.cancelling import end_if_unheld
from stepfleet.engine.runtime import Runtime
from stepfleet.store import leases
from stepfleet.store.connection import Store


async def end(store: Store, runtime: Runtime) -> None:
    for run_key in await leases.cancelling(store):
        await end_if_unheld(store, run_key)
