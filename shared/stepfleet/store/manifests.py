"""What a tenant has published: versions of manifests, skill overlays and its soul."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from stepfleet.codec import decode, encode
from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.ids import new_id
from stepfleet.store.connection import Store


class ManifestVersion(BaseModel):
    name: str
    version: int
    active: bool
    comment: str = ""
    created_by: str
    created_at: datetime


class PublishedManifest(ManifestVersion):
    manifest: dict[str, Any]


class ManifestSummary(BaseModel):
    name: str
    active_version: int | None
    latest_version: int


@dataclass(frozen=True, slots=True)
class Active:
    """What the tenant has for one name."""

    version: int = 0
    manifest: bytes | None = None
    skill_overlay: list[str] | None = None


async def publish(
    store: Store, caller: Principal, name: str, manifest: bytes, comment: str, *, activate: bool
) -> ManifestVersion:
    about = {"comment": comment, "created_by": caller.owner, "created_at": datetime.now(UTC)}
    arguments = manifest, encode(about), encode(activate)
    version = await _change(store, caller, "manifest_publish", name, *arguments)
    return ManifestVersion.model_validate(
        {**about, "name": name, "version": version, "active": activate}
    )


async def activate(store: Store, caller: Principal, name: str, version: int) -> None:
    if not await _change(store, caller, "manifest_activate", name, str(version)):
        raise _not_found(name, version)


async def delete(store: Store, caller: Principal, name: str) -> None:
    if not await _change(store, caller, "manifest_delete", name):
        raise _not_found(name)


async def set_skill_overlay(
    store: Store, caller: Principal, name: str, skills: list[str] | None
) -> None:
    await _change(store, caller, "manifest_overlay", name, encode(skills))


async def set_soul(store: Store, caller: Principal, soul: str) -> None:
    change = encode({"token": new_id("change"), "actor": caller.owner})
    await store.call("manifest_soul", store.tenant_key(caller.tenant), change, soul)


async def soul(store: Store, tenant: str) -> str:
    return bytes(await store.execute("GET", store.key(tenant, "soul")) or b"").decode()


async def generation(store: Store, tenant: str) -> str:
    stored = await store.execute("GET", store.key(tenant, "manifests", "generation"))
    return bytes(stored or b"").decode()


async def active(store: Store, tenant: str, name: str) -> Active:
    version, manifest, overlay = await store.call("manifest_read", store.tenant_key(tenant), name)
    return Active(int(version or 0), manifest, overlay and decode(overlay))


async def active_versions(store: Store, tenant: str) -> dict[str, int]:
    """By name. 0 stands for a name none of whose versions is active."""
    flat = await store.execute("HGETALL", store.key(tenant, "manifests"))
    return {name.decode(): int(n) for name, n in zip(flat[::2], flat[1::2], strict=True)}


async def summaries(
    store: Store, tenant: str, cursor: str | None, limit: int
) -> tuple[list[ManifestSummary], str | None]:
    """By name."""
    versions = await active_versions(store, tenant)
    names = sorted(name for name in versions if name > (cursor or ""))
    asked = {
        name: store.execute("HGET", _key(store, tenant, name), "latest") for name in names[:limit]
    }
    items = [
        ManifestSummary(name=name, active_version=versions[name] or None, latest_version=latest)
        for name, answer in asked.items()
        if (latest := await answer)
    ]
    return items, names[limit - 1] if len(names) > limit else None


async def versions(
    store: Store, tenant: str, name: str, before: int | None, limit: int
) -> tuple[list[ManifestVersion], str | None]:
    """Newest first."""
    current, latest = await _current_and_latest(store, tenant, name)
    numbers = range(min(latest, (before or latest + 1) - 1), 0, -1)[:limit]
    fields = [f"about:{number}" for number in numbers]
    rows = await store.execute("HMGET", _key(store, tenant, name), *fields) if fields else []
    items = [
        ManifestVersion(name=name, version=number, active=number == current, **decode(row))
        for number, row in zip(numbers, rows, strict=True)
        if row
    ]
    return items, str(numbers[-1]) if numbers and numbers[-1] > 1 else None


async def get(store: Store, tenant: str, name: str, version: int | None) -> PublishedManifest:
    """With no version, the active one, or else the latest."""
    current, latest = await _current_and_latest(store, tenant, name)
    number = version or current or latest
    key = _key(store, tenant, name)
    manifest, about = await store.execute("HMGET", key, number, f"about:{number}")
    if manifest is None:
        raise _not_found(name, number)
    return PublishedManifest(
        name=name,
        version=number,
        active=number == current,
        manifest=decode(manifest),
        **decode(about),
    )


async def _current_and_latest(store: Store, tenant: str, name: str) -> tuple[int, int]:
    current = await store.execute("HGET", store.key(tenant, "manifests"), name)
    latest = await store.execute("HGET", _key(store, tenant, name), "latest")
    if current is None or latest is None:
        raise _not_found(name)
    return int(current), int(latest)


async def _change(
    store: Store, caller: Principal, script: str, name: str, *args: str | bytes
) -> Any:
    change = encode({"token": new_id("change"), "actor": caller.owner, "agent": name})
    return await store.call(script, store.tenant_key(caller.tenant), change, name, *args)


def _key(store: Store, tenant: str, name: str) -> str:
    return store.key(tenant, "manifest", name)


def _not_found(name: str, version: int | None = None) -> RefusedError:
    what = f"version {version} of {name!r}" if version else f"manifest named {name!r}"
    return RefusedError(404, "manifest_not_found", f"This tenant has published no {what}.")
