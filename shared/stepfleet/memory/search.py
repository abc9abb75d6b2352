"""The way in to embeddings, for use inside a step's action, since the run is charged for them.

NumPy loads when a run first needs it, and off the event loop.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from stepfleet.engine.context import Context

if TYPE_CHECKING:
    from stepfleet.memory.vectors import Embeddings
    from stepfleet.store.vectors import StoredVectors


async def rankings(
    ctx: Context, model: str | None, queries: Sequence[str], texts: Sequence[str]
) -> list[list[int]]:
    """For texts that are at hand. See `Embeddings.rankings`."""
    return await (await _embeddings(ctx, model)).rankings(queries, texts)


async def nearest(
    ctx: Context,
    model: str | None,
    stored: StoredVectors,
    slots: range,
    texts: Callable[[Sequence[int]], Awaitable[list[str]]],
    query: str,
    count: int,
) -> dict[int, float]:
    """For texts in Redis. See `Index`."""
    embeddings = await _embeddings(ctx, model)
    from stepfleet.memory.index import Index

    return await Index(embeddings, stored, slots, texts).nearest(query, count)


async def _embeddings(ctx: Context, model: str | None) -> Embeddings:
    await ctx.runtime.load("stepfleet.memory.index")
    from stepfleet.memory.vectors import Embeddings

    return Embeddings(ctx, model)
