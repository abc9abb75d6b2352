import asyncio

from stepfleet.store import checks, leases
from tests.store.test_transitions import claimed


async def test_sweeps_that_are_far_apart_still_take_a_lapsed_lease(store):
    await checks.require_fit(store)
    store.settings.lease_seconds = 0.05
    await claimed(store)
    waiting = []
    for _ in range(3):
        waiting.append(await leases.sweep(store))
        await asyncio.sleep(0.1)
    assert waiting[-1] == 1
