from stepfleet.identity import Principal
from stepfleet.runs import RunRequest
from stepfleet.store import health, leases, presence, runs, submissions


async def accept(store, tenant, waited_seconds=0, **fields):
    request = RunRequest(agent="x", input="hi", **fields)
    run = await submissions.accept(store, Principal(tenant, "a"), request, submissions.Pin(), None)
    key = runs.run_key(store, tenant, run.id)
    if waited_seconds:
        await store.execute("HINCRBY", key, "queued_at", -1000 * waited_seconds)
    return key


async def test_an_idle_fleet_has_nothing_due(store):
    fleet = await health.read_fleet(store)
    assert fleet.backlog == {"interactive": 0, "batch": 0}
    assert (fleet.oldest_due_seconds, fleet.webhook_delay_seconds, fleet.members) == (0, 0, [])
    assert 0 < fleet.memory_used_bytes < fleet.memory_limit_bytes


async def test_the_oldest_due_run_need_not_be_first_in_the_queue(store):
    await accept(store, "acme")
    await accept(store, "other", waited_seconds=600)
    await accept(store, "acme", priority="batch")
    fleet = await health.read_fleet(store)
    assert fleet.backlog == {"interactive": 2, "batch": 1}
    assert 600 <= fleet.oldest_due_seconds < 660


async def test_a_lapsed_lease_is_due_and_a_live_one_is_not(store):
    key = await accept(store, "acme", waited_seconds=600)
    await leases.claim(store, "w", 1, 1)
    assert (await health.read_fleet(store)).oldest_due_seconds < 60
    await store.execute("ZINCRBY", "stepfleet:due", -300_000, key)
    assert (await health.read_fleet(store)).oldest_due_seconds > 240


async def test_a_tenant_sees_only_its_own_runs(store):
    await accept(store, "other", waited_seconds=600)
    for _ in range(3):
        await accept(store, "acme")
    own, other = [await health.read_tenant(store, name) for name in ("acme", "other")]
    assert (own.runs["queued"], other.runs["queued"]) == (3, 1)
    assert own.oldest_due_seconds < 600 <= other.oldest_due_seconds
    assert len(own.history) == 60
    assert sum(span.runs["queued"] for span in own.history[-2:]) == 3


async def test_samples_are_one_an_interval_and_old_ones_go(store):
    await store.execute("ZADD", "stepfleet:health", 1, "long ago")
    await presence.announce(store, presence.Member("worker"), 60)
    for _ in range(5):
        await accept(store, "acme")
        await health.take_sample(store)
    taken = await health.samples(store)
    assert (taken[0].workers, taken[0].backlog) == (1, 1)
    assert len({sample.time for sample in taken}) == len(taken)
    assert await store.execute("ZCARD", "stepfleet:health") == len(taken)
