"""Concurrent branches within one run."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NoReturn

from stepfleet.engine.context import Context
from stepfleet.engine.order import Branch
from stepfleet.errors import RunError

LANES_A_START = 100
"""A wide fork starts so many branches, then lets the worker's other runs have the loop."""


async def gather[T](
    ctx: Context, branches: Sequence[Callable[[], Awaitable[T]]], concurrency: int | None = None
) -> list[T]:
    """Results in the order of `branches`. One `ctx` serves one gather.

    The first failure stops the other branches, though a started unsafe tool still commits. That
    failure is recorded: a replay raises the same one, whichever branch it would reach first.
    """
    if len(branches) == 1:
        return [await branches[0]()]
    execution = ctx.execution
    parent = execution.branch_tasks.get(asyncio.current_task())
    if parent is None:
        ctx.fail_run("unmanaged_task", "Start branches with stepfleet's gather, not asyncio's.")
    prefix = execution.check_order(ctx.path, execution.journal.order.fork, parent, len(branches))
    fork = Branch(prefix, changed=parent.changed)
    failed = ctx.child("#failed")
    failure: BaseException | None = None
    if not failed.is_recorded():
        width = min(concurrency or len(branches), len(branches))
        outcome = await _run_in_lanes(ctx, branches, width, parent, fork)
        if isinstance(outcome, list):
            return outcome
        failure = outcome

    async def raise_it() -> NoReturn:
        assert failure is not None
        ctx.effect("abandon_jobs", ctx.path)
        ctx.effect("abandon_approvals", ctx.path)
        raise RunError.of(failure, ctx.path) from failure

    await failed.step("failure", raise_it)
    raise AssertionError("a recorded failure always raises")


async def _run_in_lanes[T](
    ctx: Context,
    branches: Sequence[Callable[[], Awaitable[T]]],
    width: int,
    parent: Branch,
    fork: Branch,
) -> list[T] | BaseException:
    """A branch that waits its turn is not a task yet, so it does not keep the run awake."""
    execution = ctx.execution
    results: list[Any] = [None] * len(branches)
    queue = enumerate(branches)
    failures: list[BaseException] = []
    lanes: set[asyncio.Task[None]] = set()

    def start_lanes(count: int) -> None:
        """The last of those that start now goes on to start the rest."""
        now = min(count, LANES_A_START)
        for number in range(1, now + 1):
            task = group.create_task(lane(more_lanes=count - now if number == now else 0))
            task.add_done_callback(on_lane_done)
            execution.waits.branches += bool(lanes)  # the first takes the parent's place
            lanes.add(task)

    async def lane(more_lanes: int) -> None:
        this = asyncio.current_task()
        start_lanes(more_lanes)
        try:
            for index, branch in queue:
                place = Branch(f"{fork.prefix}{index}.", changed=fork.changed)
                execution.branch_tasks[this] = place
                results[index] = await branch()
                execution.check_order(ctx.path, execution.journal.order.end, place)
                parent.changed |= place.changed
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if this and not this.cancelling() and not failures:
                failures.append(error)
                for other in lanes - {this}:
                    other.cancel()

    def on_lane_done(task: asyncio.Task[None]) -> None:
        lanes.discard(task)
        execution.branch_tasks.pop(task, None)
        if lanes:  # the last lane hands its place back to the parent
            execution.waits.branches -= 1
            execution.reconsider()

    async with asyncio.TaskGroup() as group:
        start_lanes(width)
    if execution.stopping:
        raise asyncio.CancelledError
    return failures[0] if failures else results
