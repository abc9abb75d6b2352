"""The log of a run on the fleet."""

from stepfleet.store import leases
from stepfleet.store.connection import Store
from stepfleet.store.entries import Commit, Signal
from stepfleet.store.outages import despite_outages


class RedisLog:
    can_park = True

    def __init__(self, store: Store, claim: leases.Claim) -> None:
        self._store = store
        self._claim = claim
        self._commits = 0

    async def write(self, commit: Commit, signals_seen: int) -> tuple[bool, list[Signal]]:
        self._commits += 1
        return await despite_outages(
            lambda: leases.commit(self._store, self._claim, self._commits, signals_seen, commit)
        )
