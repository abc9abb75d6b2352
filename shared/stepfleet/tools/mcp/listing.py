"""Reads a server's list of tools, within bounds."""

import asyncio
from dataclasses import dataclass
from itertools import count
from typing import Any

from mcp import Client

from stepfleet.codec import decode, encode
from stepfleet.json_schema import JsonSchema
from stepfleet.tools.mcp.failures import McpError

LIST_SECONDS = 20.0
MAX_PAGES = 200
MAX_LIST_BYTES = 4 << 20


@dataclass(frozen=True, slots=True)
class Listing:
    tools: dict[str, dict[str, Any]]
    """By the server's name for each, its `description` and `schema`."""
    unusable: dict[str, str]
    """By name, the reason."""


async def read_pages(client: Client) -> dict[str, dict[str, Any]]:
    tools: dict[str, dict[str, Any]] = {}
    cursor, size = None, 0
    try:
        async with asyncio.timeout(LIST_SECONDS):
            for number in count(1):
                page = await client.list_tools(cursor=cursor)
                found = {
                    tool.name: {"description": tool.description or "", "schema": tool.input_schema}
                    for tool in page.tools
                }
                tools |= found
                size += len(encode(found))
                cursor = page.next_cursor
                if size > MAX_LIST_BYTES or (cursor and number == MAX_PAGES):
                    bound = f"{MAX_PAGES} pages or {MAX_LIST_BYTES} bytes"
                    raise McpError("provider_error", f"its list of tools is over {bound}")
                if not cursor:
                    break
    except TimeoutError:
        raise McpError("timeout", f"it listed no tools within {LIST_SECONDS:g} s") from None
    return tools


def checked(tools_json: str) -> Listing:
    """For one wrong schema, a provider would refuse every request."""
    listing = Listing({}, {})
    for name, tool in decode(tools_json.encode()).items():
        try:
            JsonSchema(tool["schema"])
        except ValueError as error:
            listing.unusable[name] = f"its inputSchema is {str(error)[:200]}"
        else:
            listing.tools[name] = tool
    return listing
