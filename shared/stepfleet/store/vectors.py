"""The embeddings of a thread's messages, or of a shelf's items, by slot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stepfleet.ids import new_id

if TYPE_CHECKING:  # a script needs no Redis client
    from stepfleet.store.connection import Store


@dataclass(frozen=True, slots=True)
class StoredVectors:
    store: Store
    key: str
    epoch: str
    """Changes when all is erased and the slots start again, so that no cache outlives that."""
    items_key: str = ""
    """A hash by slot, if items can be erased one by one."""

    async def read(self, slots: Sequence[int]) -> list[bytes]:
        """Empty where there is none."""
        return [value or b"" for value in await self.store.execute("HMGET", self.key, *slots)]

    async def write(self, by_slot: Mapping[int, bytes]) -> None:
        """Leaves out those whose text has been erased meanwhile."""
        pairs = [part for slot, value in by_slot.items() for part in (str(slot).encode(), value)]
        await self.store.call("vectors_keep", self.key, self.epoch, self.items_key, *pairs)


async def of_thread(store: Store, tenant: str, thread_id: str) -> StoredVectors:
    key = store.key(tenant, "thread-vectors", thread_id)
    thread = store.key(tenant, "thread", thread_id)
    epoch = await store.call("vectors_open", key, thread, new_id("epoch"))
    return StoredVectors(store, key, epoch.decode())
