"""With a run go its log, the thread that the server made for it, and an unused definition."""

from datetime import timedelta

from stepfleet.engine.runtime import Runtime
from stepfleet.store import retention
from stepfleet.store.connection import Store


async def delete(store: Store, runtime: Runtime) -> None:
    await retention.erase_runs_older_than(store, timedelta(days=store.settings.run_retention_days))
