"""Whatever a run's code does, the run ends or is released, and says what it may have done."""

import asyncio
from functools import partial

import pytest

from stepfleet import Agent, RunError, gather, mock, tool, tool_call
from stepfleet.codec import decode, encode
from stepfleet.engine.context import Once
from stepfleet.engine.execution import CANCEL
from stepfleet.store.entries import End, Release
from tests.support.crashing import CrashingLog


class NoException(BaseException):
    pass


async def attempt(main, log=None):
    async with asyncio.timeout(20):
        return await (log or CrashingLog()).attempt(main)


async def escapes():
    raise NoException("odd")


@pytest.mark.parametrize(
    "main",
    [
        lambda ctx: escapes(),
        lambda ctx: ctx.step("work", escapes),
        lambda ctx: ctx.step("pay", escapes, once=Once("pay", str)),
        lambda ctx: gather(ctx, [escapes, escapes]),
    ],
)
async def test_an_error_that_is_no_exception_fails_the_run(main):
    assert (await attempt(main)).status == "failed"


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.mark.parametrize("value", [object(), "\ud800", nested(200)])
@pytest.mark.parametrize("where", ["output", "partial", "details"])
async def test_an_ending_that_json_cannot_hold_is_still_stored_and_readable(where, value):
    async def main(ctx):
        if where == "output":
            return value
        if where == "partial":
            ctx.keep_partial(value)
        raise RunError("mine", "no", details={"why": value} if where == "details" else None)

    end = await attempt(main, log := CrashingLog())
    assert (end.status, log.events[-1].type) == ("failed", "run.failed")
    assert end.error["code"] == ("internal" if where == "output" else "mine")
    assert decode(encode({"output": end.output, "error": end.error}))


async def test_a_payment_cut_short_while_its_run_is_ending_is_listed_as_unknown():
    log = CrashingLog()

    @tool
    async def pay() -> str:
        log.signal(CANCEL)
        await log.execution.journal.commit()
        log.execution.abandon()  # the worker's time to drain is over
        await asyncio.Event().wait()

    agent = Agent(model=mock(respond=lambda _: tool_call("pay")), tools=[pay])
    assert await attempt(partial(agent.execute, input="go"), log) == End("cancelled")
    unknown = decode(log.history.progress)["unknown_outcomes"]
    assert unknown == [{"path": "turn-1/call-0", "tool": "pay"}]


async def test_steps_under_asyncio_gather_give_way_too():
    log = CrashingLog()

    async def quick():
        log.execution.give_way()

    async def two_steps(ctx):
        await ctx.child("a").step("work", quick)
        await ctx.child("b").step("work", quick)

    async def main(ctx):
        slow = ctx.child("slow").step("work", partial(asyncio.sleep, 0.05))
        await asyncio.gather(slow, two_steps(ctx))

    assert await attempt(main, log) == Release()
