"""A worker's side of webhook deliveries: claim one, keep it, record how it went."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from stepfleet.codec import decode, encode
from stepfleet.store import runs, webhook_secrets
from stepfleet.store.connection import Store
from stepfleet.store.entries import from_epoch_ms
from stepfleet.webhooks.schema import Attempt, DeliveryStatus


@dataclass(frozen=True, slots=True)
class Lease:
    key: str
    fence: int


@dataclass(frozen=True, slots=True)
class Parcel:
    """All that one attempt needs."""

    id: str
    type: str
    time: datetime
    run_id: str
    data: Any
    """The `Run` for an ending. Otherwise what the event's script gave."""
    sealed_target: bytes
    signing_keys: list[bytes]
    failures: int


async def claim(store: Store, most: int) -> tuple[list[Lease], float | None]:
    """Those that are due, and the seconds until there may be more."""
    rows, wait_ms = await store.call("webhook_claim", store.settings.lease_ms, most)
    return [Lease(key.decode(), fence) for key, fence in rows], wait_ms and wait_ms / 1000


async def renew(store: Store, leases: Iterable[Lease]) -> None:
    if pairs := [part for lease in leases for part in (lease.key, lease.fence)]:
        await store.call("webhook_renew", store.settings.lease_ms, *pairs)


async def read(store: Store, lease: Lease) -> Parcel | None:
    """None if another worker has finished it meanwhile, and it was deleted."""
    _, _, tenant, _, id = lease.key.split(":")
    names = ("type", "created_at", "run_id", "data", "sealed", "failures")
    fields, run, keys = await asyncio.gather(
        store.execute("HMGET", lease.key, *names),
        runs.read_at(store, f"{lease.key}:run"),
        webhook_secrets.signing_keys(store, tenant),
    )
    type, created_at, run_id, data, sealed, failures = fields
    if not (type and (data or run)):
        return None
    time, content = from_epoch_ms(created_at), decode(data) if data else run
    return Parcel(id, type.decode(), time, run_id.decode(), content, sealed, keys, int(failures))


async def settle(
    store: Store, lease: Lease, attempt: Attempt, status: DeliveryStatus, wait_seconds: float = 0
) -> None:
    wait_ms = round(wait_seconds * 1000)
    await store.call("webhook_settle", lease.key, lease.fence, encode(attempt), status, wait_ms)


def due_channel(store: Store) -> str:
    return f"{store.prefix}:receivers"
