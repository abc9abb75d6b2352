import asyncio
from datetime import UTC, datetime, timedelta

from stepfleet.store import audit
from stepfleet.store.audit import AuditFilter
from stepfleet_cron.duties import old_audit_rows


async def numbers(store, tenant="acme", limit=1000, **wanted):
    found, cursor = [], None
    while True:
        rows, cursor = await audit.search(store, tenant, AuditFilter(**wanted), cursor, limit)
        found += [row.data["n"] for row in rows]
        if cursor is None:
            return found


async def test_rows_are_paged_and_filtered_within_a_tenant(store):
    for n in range(6):
        if n == 3:
            middle = datetime.now(UTC)
        kind = "odd" if n % 2 else "even"
        await audit.add(store, "acme", kind, {"n": n, "text": "a\n{"}, run_id=f"run_{n % 3}")
    await audit.add(store, "other", "odd", {"n": 9}, actor="key ann")

    assert await numbers(store, limit=2) == [5, 4, 3, 2, 1, 0]
    assert await numbers(store, limit=1, event_type="odd") == [5, 3, 1]
    assert await numbers(store, event_type="odd", run_id="run_0") == [3]
    assert await numbers(store, after=middle) == [5, 4, 3]
    assert await numbers(store, before=middle) == [2, 1, 0]
    [row], _ = await audit.search(store, "other", AuditFilter(), None, 10)
    assert (row.event_type, row.actor, row.run_id) == ("odd", "key ann", None)


async def test_trimming_takes_old_rows_alone_and_leaves_no_key(store):
    await asyncio.gather(
        *(audit.add(store, f"t{n % 2}", "old", {"n": n}, run_id=f"run_{n}") for n in range(1200))
    )
    await audit.trim(store, timedelta(days=1))
    assert len(await numbers(store, "t0")) == 600

    await asyncio.gather(audit.trim(store, timedelta(0)), audit.trim(store, timedelta(0)))
    assert await store.execute("KEYS", "*audit*") == []


async def test_cron_keeps_rows_for_audit_retention_days(store):
    await audit.add(store, "acme", "old", {"n": 1})
    await asyncio.sleep(0.01)  # ten times the shorter retention
    for days, left in ((1, [1]), (0.001 / 86_400, [])):
        store.settings.audit_retention_days = days
        await old_audit_rows.delete(store, None)
        assert await numbers(store) == left


async def test_rows_stay_in_order_when_the_clock_is_set_back(store):
    await audit.add(store, "acme", "kind", {"n": 0})
    tomorrow = int((datetime.now(UTC) + timedelta(days=1)).timestamp() * 1e6)
    await store.execute("XSETID", store.key("acme", "audit"), f"{tomorrow}-0")
    for n in range(1, 20):
        await audit.add(store, "acme", "kind", {"n": n})
    assert await numbers(store, limit=3) == list(range(19, -1, -1))
    assert await numbers(store, limit=3, event_type="kind") == list(range(19, -1, -1))
    assert await numbers(store, before=datetime(1970, 1, 1, tzinfo=UTC)) == []


async def test_a_row_that_is_sent_again_is_written_once(store):
    for _ in range(2):
        await store.call("audit_add", store.tenant_key("acme"), "kind", '{"n":1}', '{"token":"t"}')
    assert await numbers(store) == [1]
