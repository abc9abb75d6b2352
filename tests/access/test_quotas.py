import asyncio

import pytest

from stepfleet.errors import ConfigError, RefusedError
from stepfleet.identity import ANONYMOUS, Principal
from stepfleet.runs import RunRequest
from stepfleet.scopes import BUILT_IN
from stepfleet.settings import Settings
from stepfleet.store import api_keys, leases, submissions
from stepfleet.store.connection import Store
from tests.support.fleet import SECRET_KEY

ACME, OTHER = Principal("acme", "ada"), Principal("other", "ada")


@pytest.fixture
def open_store(redis_server):
    return lambda **more: Store(Settings(redis_url=redis_server.url, secret_key=SECRET_KEY, **more))


async def submit(store, caller=ACME, key=None):
    """The run, or the refusal."""
    try:
        return await submissions.accept(
            store, caller, RunRequest(agent="x", input="hi"), submissions.Pin(), key
        )
    except RefusedError as refusal:
        return refusal


async def refusals(*submissions):
    return [each for each in await asyncio.gather(*submissions) if isinstance(each, RefusedError)]


async def test_two_gateways_share_a_tenants_rate_and_other_tenants_have_their_own(open_store):
    limits = {"runs_per_minute": 3, "tenants": {"other": {"runs_per_minute": 5}}}
    async with open_store(tenant_limits=limits) as one, open_store(tenant_limits=limits) as two:
        first = await submit(one, key="once")
        refused = await refusals(*(submit(store) for store in [one, two] * 5))
        assert [(each.status, each.code) for each in refused] == [(429, "rate_limited")] * 8
        assert all(1 <= each.retry_after <= 20 for each in refused)
        assert (await submit(two, key="once")).id == first.id
        assert len(await refusals(*(submit(one, OTHER) for _ in range(6)))) == 1


async def test_a_caller_that_waits_as_it_is_told_gets_in(open_store):
    async with open_store(tenant_limits={"runs_per_minute": 60}) as store:
        refused = await refusals(*(submit(store) for _ in range(300)))
        await asyncio.sleep(refused[-1].retry_after)
        assert (await submit(store)).status == "queued"


async def test_anonymous_callers_have_a_rate_that_leaves_room_for_the_others(open_store):
    anonymous = {"tenant": "acme", "runs_per_minute": 2}
    async with open_store(anonymous=anonymous, tenant_limits={"runs_per_minute": 3}) as store:
        callers = [Principal("acme", str(n), issuer=ANONYMOUS) for n in range(5)]
        refused = await refusals(*(submit(store, caller) for caller in callers))
        assert [each.code for each in refused] == ["anonymous_rate_limited"] * 3
        assert [each.code for each in await refusals(submit(store), submit(store))] == [
            "rate_limited"
        ]


async def test_queued_and_running_runs_count_as_live(open_store):
    limits = {"max_live_runs": 2, "tenants": {"other": {"max_live_runs": 3}}}
    async with open_store(tenant_limits=limits) as store:
        await submit(store)
        assert await leases.claim(store, "worker", 1, 1)
        [refused] = await refusals(submit(store), submit(store))
        assert (refused.status, refused.code, refused.retry_after) == (429, "too_many_live_runs", 5)
        assert len(await refusals(*(submit(store, OTHER) for _ in range(4)))) == 1


async def test_the_defaults_take_a_burst_on_top_of_many_live_runs(store, redis_server):
    parked = {f"run_{n}": 0 for n in range(25_000)}
    redis_server.client.zadd(store.key("acme", "runs", "status", "waiting"), parked)
    assert not await refusals(*(submit(store) for _ in range(1000)))
    assert store.settings.tenant_limits.runs_per_minute >= 25_000


@pytest.mark.parametrize(
    ("scope", "told"),
    [
        ("run:write", "Did you mean 'runs:write'"),
        ("runs:raed", "Did you mean 'runs:read'"),
        ("Admin", "Did you mean 'admin'"),
        ("approval:decide", "Did you mean 'approvals:decide'"),
        ("job:consume:crawl", "jobs:consume:<binding>"),
        ("jobs:consume", "jobs:consume:<binding>"),
        ("runs:*", "stands only alone"),
    ],
)
async def test_a_key_with_a_near_miss_of_a_scope_is_not_made(scope, told):
    with pytest.raises(ConfigError, match=told):
        await api_keys.create(None, "acme", ["runs:read", scope])


async def test_a_key_may_have_scopes_of_the_operators_own(store):
    own = ["refunds:write", "funds:write", "rules:read", "approvals:finance", "admin:billing"]
    scopes = (*BUILT_IN, *own, "jobs:consume:crawl", "*")
    key = await api_keys.create(store, "acme", scopes)
    assert (await api_keys.authenticate(store, key)).scopes == scopes
