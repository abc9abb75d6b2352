"""A run whose answers come too often for it to park must not be charged for the waits."""

import asyncio
from functools import partial

import pytest

from stepfleet import Governed, LLMCall, Recipe, gather, mock
from stepfleet.store.entries import End, Park
from tests.support.crashing import CrashingLog

LIMIT = {"max_wall_clock_seconds": 0.5}


def attempt(log, work):
    return log.attempt(lambda ctx: Governed(Recipe(work), limits=LIMIT).call(ctx, "go"))


async def answered_slowly(ctx, log):
    def answer(name):
        log.signal(name)
        ctx.execution.journal.flush()

    ctx.execution.visited.update(map(str, range(4000)))  # a long log stays in memory for longest
    for name in "abcd":
        asyncio.get_running_loop().call_later(0.2, answer, name)
        await ctx.child(name).wait(name)


async def test_waiting_for_answers_is_not_counted():
    log = CrashingLog()

    async def work(ctx, input):
        await answered_slowly(ctx, log)
        return "done"

    assert await attempt(log, work) == End("succeeded", "done")


async def test_a_long_back_off_is_not_counted_where_a_wide_run_stays_in_memory():
    log = CrashingLog()

    async def work(ctx, input):
        await ctx.wait("first")
        ctx.execution.visited.update(map(str, range(6000)))
        await gather(ctx, [partial(ctx.child(name).sleep, 2.5) for name in "ab"])
        return await LLMCall(model=mock(respond=lambda _: "done")).call(ctx.child("ask"), input)

    assert isinstance(await attempt(log, work), Park)
    log.signal("first")
    assert await attempt(log, work) == End("succeeded", "done")


@pytest.mark.parametrize("then", ["hangs", "polls"])
async def test_the_limit_still_stops_what_comes_after_the_waits(then):
    log = CrashingLog()

    async def work(ctx, input):
        await answered_slowly(ctx, log)
        if then == "hangs":
            await ctx.child("call").step("work", asyncio.Event().wait)
        for number in range(1000):
            await ctx.child(f"poll-{number}").sleep(0.05)

    assert (await attempt(log, work)).error["code"] == "limit_exceeded"
