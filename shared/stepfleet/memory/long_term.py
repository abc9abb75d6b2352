"""The tools with which an agent remembers things about its caller."""

from typing import Annotated, Any

from pydantic import Field, StringConstraints

from stepfleet.engine.context import Context
from stepfleet.errors import ToolError
from stepfleet.memory import shelves
from stepfleet.store.outages import despite_outages
from stepfleet.tools.builtin import builtin_tool
from stepfleet.tools.tool import Tool

MAX_MEMORIES = 200_000
"""For one caller of one agent."""

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]


def memory_tools(*, agent: str | None = None, embedding_model: str | None = None) -> list[Tool]:
    """`memory_remember` and `memory_recall`. `agent` is by default the one that the run names."""

    async def memory_remember(
        ctx: Context, text: Text, kind: Annotated[str, Field(max_length=40)] = "fact"
    ) -> str:
        """Keep something about this user for later conversations.

        Args:
            text: One statement that makes sense by itself.
            kind: Such as fact, preference or episode.
        """
        shelf = shelves.shelf_of(ctx, "memory", agent)
        if await despite_outages(shelf.count) >= MAX_MEMORIES:
            reason = f"The memory is full, at {MAX_MEMORIES} items. The user can erase some."
            raise ToolError(reason, "resource_limit")
        return f"Remembered as {shelves.put(ctx, shelf, text, {'kind': kind})}."

    async def memory_recall(
        ctx: Context, query: Text, k: Annotated[int, Field(ge=1, le=50)] = 5
    ) -> list[dict[str, Any]]:
        """Find what was kept about this user, by meaning. The closest come first.

        Args:
            query: What you want to know.
            k: How many memories to return.
        """
        shelf = shelves.shelf_of(ctx, "memory", agent)
        return await shelves.recall(ctx, shelf, query, k, embedding_model)

    return [builtin_tool(memory_remember), builtin_tool(memory_recall)]
