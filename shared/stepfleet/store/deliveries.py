"""Reading webhook deliveries, and asking for one again."""

import asyncio

from stepfleet.codec import decode
from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.store import indexes
from stepfleet.store.connection import Store
from stepfleet.store.entries import from_epoch_ms
from stepfleet.webhooks.schema import Attempt, Delivery, DeliveryStatus

INTERRUPTED = "The worker stopped during this attempt. The receiver may have got the request."

_VIEW = ("owner", "type", "run_id", "url", "status", "created_at", "next_attempt_at")


async def get(store: Store, caller: Principal, delivery_id: str) -> Delivery:
    """A delivery belongs to the owner of its run."""
    if ":" not in delivery_id and (delivery := await _read(store, caller, delivery_id)):
        return delivery
    message = f"There is no delivery {delivery_id[:64]!r} for this caller."
    raise RefusedError(404, "delivery_not_found", message)


async def search(
    store: Store,
    caller: Principal,
    run_id: str | None,
    status: DeliveryStatus | None,
    cursor: str | None,
    limit: int,
) -> tuple[list[Delivery], str | None]:
    """Newest first. A page may be short; the list ends when no cursor comes back."""
    facets = {"owner": caller.only_owner, "run": run_id, "status": status}
    among = indexes.chosen(store.key(caller.tenant, "deliveries"), facets)
    ids, following = await indexes.search(store, among, cursor, limit)
    found = await asyncio.gather(*(_read(store, caller, id) for id in ids))
    return [each for each in found if each], following


async def redeliver(store: Store, caller: Principal, delivery_id: str) -> Delivery:
    await get(store, caller, delivery_id)
    await store.call("webhook_redeliver", store.key(caller.tenant, "delivery", delivery_id))
    return await get(store, caller, delivery_id)


async def _read(store: Store, caller: Principal, id: str) -> Delivery | None:
    key = store.key(caller.tenant, "delivery", id)
    fields, attempts = await asyncio.gather(
        store.execute("HMGET", key, *_VIEW), store.execute("LRANGE", f"{key}:attempts", 0, -1)
    )
    owner, type, run_id, url, status, created_at, next_attempt_at = fields
    if owner is None or not caller.reaches(owner.decode()):
        return None
    return Delivery(
        id=id,
        type=type.decode(),
        run_id=run_id.decode(),
        url=url.decode(),
        status=status.decode(),
        created_at=from_epoch_ms(created_at),
        next_attempt_at=next_attempt_at and from_epoch_ms(next_attempt_at),
        attempts=[_attempt(stored) for stored in attempts],
    )


def _attempt(stored: bytes) -> Attempt:
    fields = decode(stored)
    if "duration_ms" in fields:
        return Attempt(**fields)
    return Attempt(time=from_epoch_ms(fields["time"]), error=INTERRUPTED)
