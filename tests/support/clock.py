import asyncio

LIMIT_SECONDS = 100
"""A time limit that no test reaches by itself, however loaded the machine."""


async def timed_out(work, has_begun):
    """The result of `work`, whose limit runs out as soon as `has_begun()`."""
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
    while not (has_begun() or task.done()):
        await asyncio.sleep(0.01)
    now = loop.time
    loop.time = lambda: now() + LIMIT_SECONDS
    return await task
