import asyncio
from contextlib import ExitStack

from stepfleet_gateway.idle_consumers import IdleConsumers


async def test_a_job_wakes_one_consumer_and_one_that_leaves_passes_its_turn_on(store):
    consumers = IdleConsumers(store.notices)
    with ExitStack() as later:
        with consumers.in_line("jobs") as first:
            await first.wait()  # the subscription has taken hold
            first.clear()
            others = [later.enter_context(consumers.in_line("jobs")) for _ in range(4)]
            for turn in (first, others[0]):
                await store.execute("PUBLISH", "jobs", "")
                await asyncio.wait_for(turn.wait(), 30)
            assert [turn.is_set() for turn in others] == [True, False, False, False]
        assert [turn.is_set() for turn in others] == [True, True, False, False]
