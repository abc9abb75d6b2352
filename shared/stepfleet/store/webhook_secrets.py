"""A tenant's signing secret. It is derived from `secret_key`, so Redis holds only a salt."""

from stepfleet.identity import Principal
from stepfleet.ids import new_id
from stepfleet.store.connection import Store


async def signing_keys(store: Store, tenant: str) -> list[bytes]:
    """The current key first, then those that receivers may not have replaced yet."""
    salts = await store.call("webhook_salts", store.key(tenant, "webhook-salts"))
    return [key for salt in salts for key in store.vault.derive("webhook", tenant, salt.decode())]


async def rotate(store: Store, caller: Principal, grace_seconds: int) -> None:
    key = store.key(caller.tenant, "webhook-salts")
    await store.call("webhook_rotate", key, new_id("salt"), grace_seconds * 1000, caller.owner)
