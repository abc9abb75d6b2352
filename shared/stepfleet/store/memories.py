"""Reads and erases memories. Runs write them, through their commits."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, cast

from pydantic import BaseModel

from stepfleet.codec import decode, digest
from stepfleet.identity import Principal
from stepfleet.store.entries import from_epoch_ms
from stepfleet.store.vectors import StoredVectors

if TYPE_CHECKING:  # a script needs no Redis client
    from stepfleet.store.connection import Store

MemoryType = Literal["memory", "procedure"]


class Memory(BaseModel):
    id: str
    agent: str
    type: MemoryType
    text: str
    """What was remembered, or the request that a procedure met."""
    kind: str | None = None
    plan: list[str] | None = None
    calls: list[str] | None = None
    written_at: datetime


@dataclass(frozen=True, slots=True)
class Shelf:
    """What one agent keeps for one caller."""

    store: Store
    caller: Principal
    type: MemoryType
    agent: str

    @property
    def owner(self) -> str:
        return digest(self.caller.owner)

    @property
    def name(self) -> str:
        return f"{self.type}:{self.agent}"

    async def count(self) -> int:
        return int(await self.store.execute("ZCARD", self._key("slots")))

    async def open(self) -> tuple[StoredVectors, range] | None:
        """Its vectors and its slots, as of one moment. None if it is empty."""
        tenant = self.store.tenant_key(self.caller.tenant)
        if not (found := await self.store.call("memory_open", tenant, self.owner, self.name)):
            return None
        epoch, first, stop = found
        stored = StoredVectors(self.store, self._key("vectors"), epoch.decode(), self._key("items"))
        return stored, range(int(first), int(stop))

    async def items(self, slots: Sequence[int]) -> dict[int, dict[str, Any]]:
        """By slot, those that have not been erased."""
        lines = await self.store.execute("HMGET", self._key("items"), *slots) if slots else []
        items = {slot: decode(line) for slot, line in zip(slots, lines, strict=True) if line}
        for item in items.values():
            item["written_at"] = from_epoch_ms(item.pop("at"))
        return items

    async def page(self, start: int, limit: int) -> dict[int, Memory]:
        query = start, "+inf", "BYSCORE", "LIMIT", 0, limit, "WITHSCORES"
        found = await self.store.execute("ZRANGE", self._key("slots"), *query)
        items = await self.items([int(slot) for slot in found[1::2]])
        return {s: Memory(agent=self.agent, type=self.type, **item) for s, item in items.items()}

    def _key(self, part: str) -> str:
        return self.store.key(self.caller.tenant, f"memory-{part}", self.owner, self.name)


async def page(
    store: Store, caller: Principal, agent: str | None, cursor: str | None, limit: int
) -> tuple[list[Memory], str | None]:
    """Shelf by shelf, oldest first, and the next cursor: `<slot>:<shelf's name>`."""
    start, _, first = (cursor or "0:").partition(":")
    key = store.key(caller.tenant, "memory-shelves", digest(caller.owner))
    found: list[Memory] = []
    for name in sorted(each.decode() for each in await store.execute("SMEMBERS", key)):
        type, _, keeper = name.partition(":")
        if name < first or agent not in (None, keeper):
            continue
        shelf = Shelf(store, caller, cast(MemoryType, type), keeper)
        items = await shelf.page(int(start) if name == first else 0, limit + 1 - len(found))
        for slot, memory in items.items():
            if len(found) == limit:
                return found, f"{slot}:{name}"
            found.append(memory)
    return found, None


async def erase(store: Store, caller: Principal, *, agent: str = "", id: str = "") -> bool:
    """One item, all that one agent keeps for the caller, or all. False if there was nothing."""
    tenant = store.tenant_key(caller.tenant)
    return bool(await store.call("memory_erase", tenant, digest(caller.owner), agent, id))
