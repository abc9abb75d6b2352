"""API keys. Only a hash is stored; a key has 256 random bits, so a fast hash is enough."""

import hashlib
import hmac
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime

from pydantic import BaseModel

from stepfleet.codec import decode, encode
from stepfleet.identity import Principal
from stepfleet.scopes import refuse_misspelt
from stepfleet.store.connection import Store


class ApiKey(BaseModel):
    id: str
    tenant: str
    subject: str
    scopes: tuple[str, ...]
    created_at: datetime


async def create(
    store: Store, tenant: str, scopes: Sequence[str], subject: str | None = None
) -> str:
    """Returns the key itself, which cannot be read again."""
    for scope in scopes:
        refuse_misspelt(scope)
    key_id = secrets.token_hex(6)
    caller = Principal(tenant, subject or key_id, tuple(scopes))
    key = f"sf_{key_id}_{secrets.token_urlsafe(32)}"
    record = ApiKey(
        id=key_id,
        tenant=caller.tenant,
        subject=caller.subject,
        scopes=caller.scopes,
        created_at=datetime.now(UTC),
    )
    await store.execute("HSET", _table(store), key_id, encode({**dict(record), "hash": _hash(key)}))
    return key


async def authenticate(store: Store, key: str) -> Principal | None:
    stored = await store.execute("HGET", _table(store), key[3:15])
    if stored is None or not hmac.compare_digest((record := decode(stored))["hash"], _hash(key)):
        return None
    return Principal(record["tenant"], record["subject"], tuple(record["scopes"]))


async def list_all(store: Store) -> list[ApiKey]:
    records = map(ApiKey.model_validate_json, await store.execute("HVALS", _table(store)))
    return sorted(records, key=lambda record: record.created_at)


async def revoke(store: Store, key_id: str) -> bool:
    return bool(await store.call("key_revoke", key_id))


def _table(store: Store) -> str:
    return f"{store.prefix}:api-keys"


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
