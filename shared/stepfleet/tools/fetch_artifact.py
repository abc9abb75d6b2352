"""The built-in tool that reads an artifact."""

from functools import lru_cache
from typing import Annotated

from pydantic import Field

from stepfleet.engine.context import Context
from stepfleet.tools.artifacts import read_window
from stepfleet.tools.builtin import builtin_tool
from stepfleet.tools.tool import Tool


@lru_cache  # an agent with MCP servers asks for it on every turn
def fetch_tool(default_chars: int = 4000, max_chars: int = 16_000) -> Tool:
    async def fetch_artifact(
        ctx: Context,
        ref: Annotated[str, Field(max_length=100)],
        start: Annotated[int, Field(ge=0)] = 0,
        length: Annotated[int | None, Field(ge=1)] = None,
    ) -> str:
        """Reads a window of an artifact.

        Args:
            ref: The artifact's name, which starts with art_.
            start: The first character to read.
            length: How many characters to read.
        """
        return await read_window(ctx, ref, start, min(length or default_chars, max_chars))

    description = f"Read up to {max_chars} characters of a result that was stored as an artifact."
    return builtin_tool(fetch_artifact, description)
