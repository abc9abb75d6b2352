"""The audit trail. Inside a run, write to it with `ctx.audit`; inside a script, `audit.add`."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from pydantic import BaseModel

from stepfleet.codec import decode, encode, encode_strict
from stepfleet.ids import id_floor, new_id
from stepfleet.store import indexes
from stepfleet.store.connection import Store
from stepfleet.store.entries import from_epoch_ms

ROW_ID = "^aud_[0-9a-f]{22}$"
"""A cursor is one too."""

_FLEET = "_fleet"
"""No tenant's name starts like this."""


class AuditRow(BaseModel):
    id: str
    event_type: str
    time: datetime
    run_id: str | None = None
    agent: str | None = None
    actor: str | None = None
    data: dict[str, Any]


@dataclass(frozen=True, slots=True)
class AuditFilter:
    event_type: str | None = None
    run_id: str | None = None
    after: datetime | None = None
    before: datetime | None = None


async def add(
    store: Store, tenant: str, event_type: str, data: dict[str, Any], **about: str
) -> None:
    """A row for what happens outside any run. `about` may have `actor`, `agent` and `run_id`."""
    row = encode({**about, "token": new_id("row")})
    await store.call("audit_add", store.tenant_key(tenant), event_type, encode_strict(data), row)


async def search(
    store: Store, tenant: str, wanted: AuditFilter, cursor: str | None, limit: int
) -> tuple[list[AuditRow], str | None]:
    """The tenant's rows and the fleet's, newest first. The list ends when no cursor comes back."""
    pages = [await _page(store, owner, wanted, cursor, limit) for owner in (tenant, _FLEET)]
    # Below the point where one search stopped, the other's rows would skip some.
    following = max(stopped_at for _, stopped_at in pages)
    found = [row for rows, _ in pages for row in rows if row.id >= following]
    found.sort(key=lambda row: row.id, reverse=True)
    return found[:limit], found[limit - 1].id if len(found) > limit else following or None


def of_fleet(store: Store) -> str:
    """For `audit.add` in a script, when what happens binds every tenant."""
    return store.tenant_key(_FLEET)


async def _page(
    store: Store, tenant: str, wanted: AuditFilter, cursor: str | None, limit: int
) -> tuple[list[AuditRow], str]:
    trail = store.key(tenant, "audit")
    since, before = (id_floor("aud", at) if at else None for at in (wanted.after, wanted.before))
    if wanted.event_type is None and wanted.run_id is None:
        upper = min(filter(None, (cursor, before)), default=None)
        return await _newest(store, trail, since, upper, limit)
    among = indexes.chosen(trail, {"type": wanted.event_type, "run": wanted.run_id})
    ids, following = await indexes.search(store, among, cursor, limit, since=since, before=before)
    reads = [store.execute("XRANGE", trail, entry, entry) for entry in map(_entry_id, ids)]
    return [_view(*entry) for read in reads for entry in await read], following or ""


async def _newest(
    store: Store, trail: str, since: str | None, before: str | None, limit: int
) -> tuple[list[AuditRow], str]:
    if before and _entry_id(before) == "0-0":  # Redis refuses to look below its least id
        return [], ""
    bounds = f"({_entry_id(before)}" if before else "+", _entry_id(since) if since else "-"
    entries = await store.execute("XREVRANGE", trail, *bounds, "COUNT", limit + 1)
    rows = [_view(*entry) for entry in entries[:limit]]
    return rows, rows[-1].id if len(entries) > limit else ""


async def trim(store: Store, keep: timedelta) -> None:
    """Deletes the older rows of every tenant, a few at a time."""
    while await store.call("audit_trim", keep // timedelta(milliseconds=1)):
        pass


def _entry_id(id: str) -> str:
    return f"{int(id[4:18], 16)}-{int(id[18:] or '0', 16)}"


def _view(entry_id: bytes, pairs: list[bytes]) -> AuditRow:
    microseconds, number = map(int, entry_id.split(b"-"))
    event_type, run_id, agent, actor, data = (value.decode() for value in pairs[1::2])
    return AuditRow(
        id=f"aud_{microseconds:014x}{number:08x}",
        event_type=event_type,
        time=from_epoch_ms(microseconds // 1000),
        run_id=run_id or None,
        agent=agent or None,
        actor=actor or None,
        data=decode(data),
    )
