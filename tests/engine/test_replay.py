import asyncio
import random
from collections import Counter
from dataclasses import dataclass
from functools import partial

import pytest

from stepfleet import RunError, gather
from stepfleet.engine.context import Once
from stepfleet.store.entries import End, Release
from tests.support.crashing import CrashingLog


def returning(value, calls=None):
    async def action():
        if calls is not None:
            calls.append(value)
        return value

    return action


async def fails():
    raise KeyError("gone")


async def test_a_recorded_step_returns_its_result_without_running():
    calls = []

    async def main(ctx):
        return [await ctx.child(name).step("work", returning(name, calls)) for name in "abc"]

    log = CrashingLog()
    assert await log.attempt(main, crash_after=2) is None
    assert await log.attempt(main) == End("succeeded", ["a", "b", "c"])
    assert calls == ["a", "b", "c", "c"]


async def test_a_value_is_the_same_live_and_replayed():
    @dataclass
    class Point:
        xy: tuple[int, float]

    seen = []

    async def main(ctx):
        seen.append(await ctx.step("work", returning({1: Point((2**80, float("-inf")))})))

    log = CrashingLog()
    await log.attempt(main, crash_after=1)
    await log.attempt(main)
    assert seen == [{"1": {"xy": [2**80, float("-inf")]}}] * 2


@pytest.mark.parametrize("action", [fails, returning(object()), returning("\ud800")])
async def test_a_failure_is_the_same_live_and_replayed(action):
    seen = []

    async def main(ctx):
        try:
            await ctx.child("a").step("work", action)
        except RunError as error:
            seen.append(error.to_json())

    log = CrashingLog()
    await log.attempt(main, crash_after=1)
    await log.attempt(main)
    assert seen[0] == seen[1]
    assert (seen[0]["code"], seen[0]["path"]) == ("internal", "a")


@pytest.mark.parametrize("changed", [{"kind": "other"}, {"signature": "other"}])
async def test_changed_code_diverges_past_any_handler(changed):
    async def main(ctx, kind="work", signature=""):
        try:
            await ctx.child("a").step(kind, returning(1), signature=signature)
        except Exception:
            return "swallowed"

    log = CrashingLog()
    await log.attempt(main, crash_after=1)
    end = await log.attempt(partial(main, **changed))
    assert (end.status, end.error["code"], end.error["path"]) == ("failed", "replay_diverged", "a")


async def test_two_steps_at_one_path_fail_the_run():
    async def main(ctx):
        return [await ctx.step("work", returning(n)) for n in (1, 2)]

    assert (await CrashingLog().attempt(main)).error["code"] == "duplicate_step"


async def test_a_once_step_is_not_run_again_after_a_crash():
    calls = []

    async def main(ctx):
        return await ctx.step("pay", returning("paid", calls), once=Once("pay", lambda: "unknown"))

    log = CrashingLog()
    await log.attempt(main, crash_after=1)
    assert (await log.attempt(main)).output == "unknown"
    assert calls == ["paid"]


async def test_a_once_step_does_not_start_if_its_start_cannot_be_recorded():
    calls = []
    once = Once("pay", lambda: "unknown")
    await CrashingLog().attempt(lambda ctx: ctx.step("pay", returning(1, calls), once=once), 0)
    assert calls == []


async def test_a_failing_branch_stops_its_siblings_but_a_started_once_step_commits():
    started, finished = asyncio.Event(), []

    async def slow_payment():
        started.set()
        await asyncio.sleep(0.05)
        finished.append("payment")

    async def fails_later():
        await started.wait()
        await fails()

    async def main(ctx):
        branches = [
            partial(ctx.child("pay").step, "pay", slow_payment, once=Once("pay", str)),
            partial(ctx.child("endless").step, "work", asyncio.Event().wait),
            partial(ctx.child("bad").step, "work", fails_later),
        ]
        await gather(ctx, branches)

    log = CrashingLog()
    assert (await log.attempt(main)).error["path"] == "bad"
    assert finished == ["payment"]
    assert any(b'"path":"pay"' in line for line in log.history.steps)


async def test_giving_way_lets_the_step_in_flight_commit_and_starts_no_other():
    log, calls = CrashingLog(), []

    async def first():
        log.execution.give_way()
        await asyncio.sleep(0.01)
        calls.append("first")

    async def main(ctx):
        await ctx.child("a").step("work", first)
        await ctx.child("b").step("work", returning("second", calls))

    assert await log.attempt(main) == Release()
    assert calls == ["first"]
    await log.attempt(main)
    assert calls == ["first", "second"]


def random_tree(rng, depth=0):
    if depth == 3 or (depth and rng.random() < 0.3):
        return rng.choice(["safe", "safe", "once"])
    children = [random_tree(rng, depth + 1) for _ in range(rng.randint(1, 3))]
    return rng.choice([1, 2, None]), children


@pytest.mark.parametrize("seed", range(25))
async def test_any_nesting_survives_a_crash_at_every_commit(seed):
    rng = random.Random(seed)
    tree = random_tree(rng)

    async def run(log, calls, node, ctx):
        async def action():
            assert not any(f'"path":"{ctx.path}",'.encode() in s for s in log.history.steps)
            calls[ctx.path, node] += 1
            for _ in range(rng.randrange(6)):
                await asyncio.sleep(0)
            return ctx.path

        ctx.emit("visited")
        if isinstance(node, str):
            once = Once("pay", lambda: ctx.path) if node == "once" else None
            return await ctx.step("work", action, once=once)
        branches = [partial(run, log, calls, n, ctx.child(str(i))) for i, n in enumerate(node[1])]
        return await gather(ctx, branches, node[0])

    clean, crashed, calls = CrashingLog(), CrashingLog(), Counter()
    expected = await clean.attempt(partial(run, clean, Counter(), tree))
    while not (end := await crashed.attempt(partial(run, crashed, calls, tree), crash_after=1)):
        pass
    assert end == expected
    assert end.status == "succeeded"
    assert all(count == 1 for (_, node), count in calls.items() if node == "once")

    def visited(log):
        return sorted(event.path for event in log.events if event.type == "visited")

    assert visited(crashed) == visited(clean)
