import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.runs import RunRequest
from stepfleet.settings import Settings
from stepfleet.store import (
    deliveries,
    delivery_leases,
    leases,
    retention,
    runs,
    submissions,
    webhook_secrets,
    webhook_targets,
)
from stepfleet.store.connection import Store
from stepfleet.store.entries import Commit, End
from stepfleet.store.webhook_targets import Target
from stepfleet.webhooks.schema import Attempt
from tests.support.fleet import SECRET_KEY

ACME = Principal("acme", "a")
URL = "https://receiver.test/"  # no worker runs here, so nothing is dialled
ENDING = Commit(transition=End("succeeded", "the answer"))


async def running(store, **fields):
    request = RunRequest(agent="x", input="hi", **fields)
    await submissions.accept(store, ACME, request, submissions.Pin(), None)
    return (await leases.claim(store, "w", 1, 1))[0]


async def ended(store, **fields):
    run = await running(store, **fields)
    await leases.commit(store, run, 1, 0, ENDING)
    return run


async def listed(store):
    return (await deliveries.search(store, ACME, None, None, None, 100))[0]


async def next_lease(store):
    while not (found := (await delivery_leases.claim(store, 1))[0]):
        await asyncio.sleep(0.01)
    return found[0]


async def settle(store, lease, code, status):
    attempt = Attempt(time=datetime.now(UTC), status_code=code, duration_ms=1)
    await delivery_leases.settle(store, lease, attempt, status)


async def test_a_repeated_commit_schedules_each_event_once(store):
    run = await running(store, webhook={"url": URL})
    asking = Commit(
        effects=[("request_approval", "apr_1", "9000", "t", "p", '{"id":"apr_1"}', "{}")]
    )
    for number, commit in ((1, asking), (1, asking), (2, ENDING), (2, ENDING)):
        await leases.commit(store, run, number, 0, commit)
    assert [each.type for each in await listed(store)] == ["run.succeeded", "approval.requested"]
    claimed, _ = await delivery_leases.claim(store, 10)
    parcels = [await delivery_leases.read(store, lease) for lease in claimed]
    assert [each.data for each in parcels] == [
        {"id": "apr_1", "status": "pending"},
        await runs.get(store, ACME, run.run_id),
    ]


async def test_a_delivery_keeps_the_approvals_of_a_deleted_run(store):
    run = await running(store, webhook={"url": URL, "events": ["run.succeeded"]})
    asking = Commit(effects=[("request_approval", "apr_1", "9000", "pay", "p", '{"a":1}', "{}")])
    for number, commit in enumerate((asking, ENDING), 1):
        await leases.commit(store, run, number, 0, commit)
    await retention.erase_runs_older_than(store, timedelta(0))
    lease = await next_lease(store)
    [approval] = (await delivery_leases.read(store, lease)).data.approvals
    assert (approval.id, approval.status) == ("apr_1", "cancelled")
    await settle(store, lease, 200, "delivered")
    assert await store.execute("KEYS", "*approvals*") == []


async def test_only_the_latest_lease_records_and_only_once(store):
    await ended(store, webhook={"url": URL})
    store.settings.lease_seconds = 0.01
    lapsed, latest = await next_lease(store), await next_lease(store)
    await settle(store, lapsed, 410, "dead")
    for _ in range(2):
        await settle(store, latest, 500, "pending")
    [delivery] = await listed(store)
    assert delivery.status == "pending"
    assert [attempt.status_code for attempt in delivery.attempts] == [None, 500]


async def test_deleting_a_run_spares_a_pending_delivery_until_it_is_done(store):
    finished = await ended(store, webhook={"url": URL})
    await settle(store, await next_lease(store), 204, "delivered")
    pending = await ended(store, webhook={"url": URL})
    await settle(store, await next_lease(store), 500, "pending")

    await retention.erase_runs_older_than(store, timedelta(0))
    assert not await store.execute("EXISTS", finished.key, pending.key)
    assert [each.run_id for each in await listed(store)] == [pending.run_id]
    lease = await next_lease(store)
    assert (await delivery_leases.read(store, lease)).data.output == "the answer"
    await settle(store, lease, 204, "delivered")
    assert await store.execute("KEYS", "*deliver*") + await store.execute("KEYS", "*receiv*") == []


async def test_a_target_can_be_added_later_and_hears_of_an_ending_that_it_missed(store):
    target = Target(URL, ["run.succeeded"], {"x-token": "t"}, about={"task": 1})
    run = await running(store)
    await webhook_targets.put(store, "acme", run.key, "early", target)
    await webhook_targets.put(store, "acme", run.key, "removed", target)
    await webhook_targets.put(store, "acme", run.key, "removed", None)
    await leases.commit(store, run, 1, 0, ENDING)
    assert len(await listed(store)) == 1
    for _ in range(2):
        await webhook_targets.put(store, "acme", run.key, "late", target)
    assert len(await listed(store)) == 2
    assert await webhook_targets.of_run(store, run.key) == {"early": target, "late": target}
    with pytest.raises(RefusedError, match="10 webhooks"):
        for name in range(9):
            await webhook_targets.put(store, "acme", run.key, str(name), target)


async def test_receivers_keep_working_while_the_secret_key_is_rotated(store):
    await ended(store, webhook={"url": URL, "token": "t"})
    [before] = await webhook_secrets.signing_keys(store, "acme")
    keys = {"secret_key": "n" * 32, "earlier_secret_keys": [SECRET_KEY]}
    async with Store(Settings(redis_url=store.settings.redis_url, **keys)) as rotated:
        parcel = await delivery_leases.read(rotated, await next_lease(rotated))
        target = webhook_targets.unseal(rotated, parcel.sealed_target)
    assert parcel.signing_keys[1:] == [before] != parcel.signing_keys[:1]
    assert target.headers == {"authorization": "Bearer t"}
