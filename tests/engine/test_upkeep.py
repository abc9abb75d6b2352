"""What a run costs its process: writes for its events, and memory once it has ended."""

import asyncio
import gc
import weakref

from stepfleet import Agent, Governed, calculator, mock, tool_call
from stepfleet.engine import journal
from tests.support.crashing import CrashingLog


async def test_an_event_goes_alone_when_its_own_time_is_up(monkeypatch):
    monkeypatch.setattr(journal, "EVENT_DELAY_SECONDS", 0.05)
    log = CrashingLog()

    async def main(ctx):
        # The timer of the run's first event is still running when the second comes.
        await ctx.child("quick").step("work", lambda: asyncio.sleep(0.02))
        ctx.emit("late")
        async with asyncio.timeout(20):
            while log.events[-1].type != "late":
                await asyncio.sleep(0.01)

    assert (await log.attempt(main)).status == "succeeded"


async def test_an_ended_run_is_freed_without_the_collector():
    model = mock(replies=[tool_call("calculator", expression="1 + 1"), "2"])
    agent = Governed(Agent(model=model, tools=[calculator]), limits={"max_wall_clock_seconds": 60})
    log = CrashingLog()
    gc.disable()
    try:
        assert (await log.attempt(lambda ctx: agent.call(ctx, "hi"))).output == "2"
        execution, log.execution = weakref.ref(log.execution), None
        for _ in range(3):  # its writer ends
            await asyncio.sleep(0)
        assert execution() is None
    finally:
        gc.enable()
