"""Fills a shelf with no run, by the effect that a run's commit would apply."""

from types import SimpleNamespace

from stepfleet.ids import new_id
from stepfleet.memory import shelves
from stepfleet.store import leases
from stepfleet.store.entries import Commit


async def fill(shelf, texts, keep_latest=0):
    """Gives the ids by text."""
    effects = []
    ctx = SimpleNamespace(effect=lambda *effect: effects.append(effect))
    ids = {text: shelves.put(ctx, shelf, text, {}, keep_latest=keep_latest) for text in texts}
    store = shelf.store
    run = store.key(shelf.caller.tenant, "run", new_id("run"))
    await store.execute("HSET", run, "fence", 1, "status", "running", "commits", 0)
    await leases.commit(store, SimpleNamespace(key=run, fence=1), 1, 0, Commit(effects=effects))
    await store.execute("DEL", run)
    return ids
