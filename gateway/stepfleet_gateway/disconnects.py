"""Ends a wait when nobody is left to answer."""

import asyncio
from collections.abc import Awaitable

from fastapi import Request

from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.runs import Run
from stepfleet_gateway.gateway import Gateway

UNWATCHED_SECONDS = 1
"""Most waits are over by then, and are spared a task."""


async def while_connected[T](request: Request, waiting: Awaitable[T]) -> T:
    """The request's body must have been read, if it is wanted."""
    loop, watchers = asyncio.get_running_loop(), []

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        patience.reschedule(0)

    timer = loop.call_later(UNWATCHED_SECONDS, lambda: watchers.append(loop.create_task(watch())))
    try:
        async with asyncio.timeout(None) as patience:
            return await waiting
    except TimeoutError:
        if not patience.expired():
            raise
        raise RefusedError(408, "client_left", "The client stopped waiting.") from None
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()


async def wait_for_end(request: Request, caller: Principal, run: Run, seconds: float) -> Run:
    """The run once it has ended, or as it is after `seconds`."""
    if run.ended or not seconds:
        return run
    waiting = Gateway.of(request).watch.until_ended(caller, run, seconds)
    return await while_connected(request, waiting)
