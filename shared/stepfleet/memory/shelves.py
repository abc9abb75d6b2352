"""A run's use of its caller's shelves. Call these inside a step."""

from collections.abc import Sequence
from typing import Any

from stepfleet.codec import digest, encode
from stepfleet.engine.context import Context
from stepfleet.errors import ToolError
from stepfleet.memory import search
from stepfleet.store.memories import MemoryType, Shelf
from stepfleet.store.outages import despite_outages


def has_memory(ctx: Context) -> bool:
    return ctx.runtime.store is not None and not ctx.run.principal.is_anonymous


def shelf_of(ctx: Context, type: MemoryType, agent: str | None) -> Shelf:
    if not (ctx.runtime.store and has_memory(ctx)):
        who = "an anonymous caller" if ctx.runtime.store else "a run in a script"
        raise ToolError(f"There is no memory for {who}. Go on without it.", "unavailable")
    return Shelf(ctx.runtime.store, ctx.run.principal, type, agent or ctx.run.agent)


def put(
    ctx: Context, shelf: Shelf, text: str, fields: dict[str, Any], *, keep_latest: int = 0
) -> str:
    """Commits with the step, and gives the id. An item with the same text is replaced."""
    id = "mem_" + digest(f"{shelf.type} {shelf.agent} {text}")
    item = encode({"id": id, "text": text, **fields}).decode()
    ctx.effect("remember", shelf.owner, shelf.name, id, item, str(keep_latest))
    return id


async def recall(
    ctx: Context, shelf: Shelf, query: str, count: int, embedding_model: str | None
) -> list[dict[str, Any]]:
    """The nearest items first, each with its `score`."""

    async def texts(slots: Sequence[int]) -> list[str]:
        read = await shelf.items(slots)
        return [read[slot]["text"] if slot in read else "" for slot in slots]

    async def find() -> list[dict[str, Any]]:
        if not (opened := await shelf.open()):
            return []
        found = await search.nearest(ctx, embedding_model, *opened, texts, query, count)
        items = await shelf.items(list(found))
        return [items[slot] | {"score": round(found[slot], 3)} for slot in found if slot in items]

    return await despite_outages(find)
