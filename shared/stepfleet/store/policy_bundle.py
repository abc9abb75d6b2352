"""The last good policy bundle, and how its refreshes went.

One hash for each public key, so that a bundle is never compared with another signer's:
    <prefix>:policy-bundle:<key's digest>  document, digest, version, loaded_at, checked_at,
                                           problem, and refused:<fault> for each count
    <prefix>:policy-bundle-signer          the public key that cron last refreshed with
"""

from datetime import datetime

from pydantic import BaseModel

from stepfleet.codec import digest, encode
from stepfleet.store import audit
from stepfleet.store.connection import Store
from stepfleet.store.entries import from_epoch_ms


class BundleStatus(BaseModel):
    document: bytes | None
    """As it was signed. None until one has loaded."""
    digest: str
    version: str | None
    loaded_at: datetime | None
    checked_at: datetime | None
    problem: str | None
    """Why the last refresh failed, if it did."""
    refusals: dict[str, int]
    """How many refreshes have failed, by fault."""


async def signer(store: Store) -> str | None:
    """The public key of the bundle that binds the fleet, whatever this process's settings say."""
    stored = await store.execute("GET", _signer_key(store))
    return stored.decode() if stored else None


async def lift(store: Store) -> bool:
    """False if none bound the fleet. Its version is kept, so that no older one can follow."""
    return bool(await store.call("bundle_lift", _signer_key(store), audit.of_fleet(store)))


async def status(store: Store, public_key: str | None = None) -> BundleStatus:
    pairs = await store.execute("HGETALL", _key(store, public_key or _configured(store)))
    fields = {name.decode(): value for name, value in zip(pairs[::2], pairs[1::2], strict=True)}
    times = {name: fields.get(name) for name in ("loaded_at", "checked_at")}
    return BundleStatus.model_validate(
        {
            **{name: fields.get(name) for name in ("document", "version", "problem")},
            **{name: time and from_epoch_ms(time) for name, time in times.items()},
            "digest": fields.get("digest", ""),
            "refusals": {
                name.removeprefix("refused:"): count
                for name, count in fields.items()
                if name.startswith("refused:")
            },
        }
    )


async def read_if_changed(
    store: Store, public_key: str, known_digest: str
) -> tuple[str, bytes] | None:
    """The digest and the document."""
    key = _key(store, public_key)
    if await store.execute("HGET", key, "digest") in (None, known_digest.encode()):
        return None
    stored_digest, document = await store.execute("HMGET", key, "digest", "document")
    return stored_digest.decode(), document


async def install(
    store: Store, replacing: str, document: bytes, *, rules_digest: str, version: str, issuer: str
) -> bool:
    """False if it is in force already, or if another cron has replaced `replacing` meanwhile."""
    row = encode({"version": version, "issuer": issuer})
    fields = (replacing, rules_digest, version, document)
    return bool(
        await store.call("bundle_install", *_refreshing(store), *fields, audit.of_fleet(store), row)
    )


async def refuse(store: Store, fault: str, problem: str) -> None:
    """Counts a failed refresh. The same problem, round after round, is audited once."""
    row = encode({"fault": fault, "problem": problem})
    await store.call(
        "bundle_refuse", *_refreshing(store), fault, problem, audit.of_fleet(store), row
    )


def _refreshing(store: Store) -> tuple[str, str, str]:
    public_key = _configured(store)
    return _key(store, public_key), _signer_key(store), public_key


def _configured(store: Store) -> str:
    assert store.settings.policy_bundle
    return store.settings.policy_bundle.public_key


def _key(store: Store, public_key: str) -> str:
    return f"{store.prefix}:policy-bundle:{digest(public_key)}"


def _signer_key(store: Store) -> str:
    return f"{store.prefix}:policy-bundle-signer"
