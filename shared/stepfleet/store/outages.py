"""Waiting for Redis. Importing this loads no client."""

import asyncio
from collections.abc import Awaitable, Callable

from stepfleet.errors import StoreUnavailableError


async def despite_outages[T](attempt: Callable[[], Awaitable[T]]) -> T:
    """Waits for Redis however long it takes: giving up would throw away a finished step."""
    pause = 0.05
    while True:
        try:
            return await attempt()
        except StoreUnavailableError:
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.5)
