"""The calls to peers that a run has open."""

from stepfleet.store.connection import Store


async def open_paths(store: Store, run_key: str) -> set[str]:
    return {path.decode() for path in await store.execute("HKEYS", f"{run_key}:peers")}
