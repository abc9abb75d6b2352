import asyncio
from functools import partial

import pytest

from stepfleet import RunError, gather
from stepfleet.engine import execution
from stepfleet.engine.execution import CANCEL
from stepfleet.store.entries import End, Park
from tests.support.crashing import CrashingLog


async def test_a_run_parks_only_after_its_other_branches_have_done_their_work():
    done = []

    async def work():
        await asyncio.sleep(0.15)
        done.append(1)

    async def two_steps(ctx):
        await ctx.child("a").step("work", work)
        await ctx.child("b").step("work", work)

    async def main(ctx):
        wait = partial(ctx.child("job").wait, "answer", type="job")
        return await gather(ctx, [wait, partial(two_steps, ctx)])

    log = CrashingLog()
    assert await log.attempt(main) == Park([{"type": "job", "path": "job"}], None, 0)
    assert done == [1, 1]
    log.signal("answer", 42)
    log.signal("answer", "a later one")
    assert await log.attempt(main) == End("succeeded", [42, None])
    assert done == [1, 1]


async def test_a_branch_behind_a_concurrency_limit_does_not_keep_the_run_awake():
    async def main(ctx):
        return await gather(ctx, [partial(ctx.child(n).wait, n) for n in "abc"], concurrency=2)

    log = CrashingLog()
    assert [each["path"] for each in (await log.attempt(main)).waiting_on] == ["a", "b"]
    log.signal("a")
    assert {each["path"] for each in (await log.attempt(main)).waiting_on} == {"b", "c"}


async def woken_with_a_long_log(log):
    """A turn that has replayed 6,000 steps, and has two branches that still wait."""
    resumed = asyncio.Event()

    async def main(ctx):
        if await ctx.child("first").wait("first"):
            ctx.execution.visited.update(map(str, range(6000)))
            resumed.set()
        return await gather(ctx, [partial(ctx.child(name).wait, name) for name in "ab"])

    assert isinstance(await log.attempt(main), Park)
    log.signal("first", True)
    turn = asyncio.create_task(log.attempt(main))
    await resumed.wait()
    return turn


async def test_a_wide_run_that_was_woken_takes_slow_answers_without_another_replay(monkeypatch):
    monkeypatch.setattr(execution, "SHORT_WAIT_SECONDS", 0.01)
    turn = await woken_with_a_long_log(log := CrashingLog())
    for name in "ab":
        await asyncio.sleep(0.1)
        log.signal(name, name)
        log.execution.journal.flush()
    assert await turn == End("succeeded", ["a", "b"])


async def test_it_parks_at_once_when_its_slot_is_wanted():
    turn = await woken_with_a_long_log(log := CrashingLog())
    await asyncio.sleep(0.05)
    log.execution.give_way(to_back=True)
    async with asyncio.timeout(20):
        assert isinstance(await turn, Park)


async def test_a_wide_fork_shares_the_loop_and_parks_only_when_all_branches_wait():
    begun, seen_by_another = [], set()

    async def branch(ctx, number):
        begun.append(number)
        return await ctx.wait("go") + number

    async def main(ctx):
        return await gather(ctx, [partial(branch, ctx.child(str(n)), n) for n in range(250)])

    log = CrashingLog()
    attempt = asyncio.create_task(log.attempt(main))
    while len(begun) < 250:
        seen_by_another.add(len(begun))
        await asyncio.sleep(0)
    assert seen_by_another == {0, 100, 200}
    assert isinstance(await attempt, Park) and begun == list(range(250))
    log.signal("go", 1)
    assert await log.attempt(main) == End("succeeded", list(range(1, 251)))


async def test_a_failure_stops_the_branches_of_a_wide_fork_that_have_yet_to_start():
    begun = []

    async def branch(ctx, number):
        begun.append(number)
        if number == 120:
            raise ValueError("no")
        await ctx.wait("never")

    async def main(ctx):
        with pytest.raises(RunError):
            await gather(ctx, [partial(branch, ctx.child(str(n)), n) for n in range(500)])
        await ctx.wait("after", type="after")

    assert await CrashingLog().attempt(main) == Park([{"type": "after", "path": ""}], None, 0)
    assert begun == list(range(121))


async def test_a_signal_that_arrives_while_parking_is_not_missed():
    log = CrashingLog()

    async def main(ctx):
        log.signal("answer", 1)  # stored, but this process has not heard of it
        value = await ctx.wait("answer")
        return value + await ctx.child("next").step("work", partial(asyncio.sleep, 0, 1))

    assert await log.attempt(main) == End("succeeded", 2)


async def test_a_long_sleep_parks_and_a_short_one_does_not():
    parked = await CrashingLog().attempt(lambda ctx: ctx.sleep(3600))
    assert 3590 < parked.wake_in_seconds <= 3600
    assert await CrashingLog().attempt(lambda ctx: ctx.sleep(0.2)) == End("succeeded")


async def test_a_stored_cancel_starts_nothing_and_keeps_the_partial_output():
    calls = []

    async def work():
        calls.append(1)
        return "so far"

    async def main(ctx):
        ctx.keep_partial(await ctx.child("a").step("work", work))
        await ctx.wait("go")
        await ctx.child("b").step("work", work)

    log = CrashingLog()
    await log.attempt(main)
    log.signal("go")
    log.signal(CANCEL)
    assert await log.attempt(main) == End("cancelled", "so far")
    assert calls == [1]


async def test_waiting_in_a_task_that_the_engine_did_not_start_is_refused():
    async def main(ctx):
        await asyncio.gather(ctx.wait("a"), ctx.wait("b"))

    assert (await CrashingLog().attempt(main)).error["code"] == "unmanaged_task"
