"""The subjects that have lost a key, and what their other keys leave them."""

from stepfleet.store import api_keys
from stepfleet.store.connection import Store

ScopesLeft = dict[tuple[str, str], set[str] | None]
"""By tenant and subject. None if no key is left."""


async def revision(store: Store) -> tuple[int, int]:
    """Changes with every revocation, and after the first also with every new key."""
    if not (revoked := await store.execute("LLEN", _revoked(store))):
        return 0, 0
    return revoked, await store.execute("HLEN", f"{store.prefix}:api-keys")


async def scopes_left(store: Store) -> ScopesLeft:
    left: ScopesLeft = {}
    for entry in await store.execute("LRANGE", _revoked(store), 0, -1):
        tenant, _, subject = entry.decode().partition(" ")
        left[tenant, subject] = None
    for key in await api_keys.list_all(store):
        if (who := (key.tenant, key.subject)) in left:
            left[who] = {*(left[who] or ()), *key.scopes}
    return left


def _revoked(store: Store) -> str:
    return f"{store.prefix}:api-keys:revoked"
