"""What agents remember of the caller. No scope reaches another caller's memories."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from stepfleet.app import AGENT_NAME
from stepfleet.errors import RefusedError
from stepfleet.store import memories
from stepfleet.store.memories import Memory
from stepfleet_gateway.auth import RunReader, RunWriter
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.pages import FILTERED, Limit, Page

router = APIRouter(tags=["memories"])

AgentName = Annotated[str | None, Query(pattern=AGENT_NAME)]


@router.get("/memories", dependencies=FILTERED)
async def list_memories(
    request: Request,
    caller: RunReader,
    agent: AgentName = None,
    cursor: Annotated[str | None, Query(pattern="^[0-9]{1,15}:")] = None,
    limit: Limit = 100,
) -> Page[Memory]:
    """The caller's memories and procedures."""
    items, next = await memories.page(Gateway.of(request).store, caller, agent, cursor, limit)
    return Page(items=items, next=next)


@router.delete("/memories", status_code=204)
async def erase_memories(
    request: Request, caller: RunWriter, agent: AgentName = None, all: bool = False
) -> None:
    """Erases what one agent keeps for the caller or, with `all=true`, what every agent does."""
    # A misspelt parameter, or a missing id, must not erase everything.
    if bool(agent) == all:
        raise RefusedError(422, "invalid_request", "Send either agent=<name> or all=true.")
    await memories.erase(Gateway.of(request).store, caller, agent=agent or "")


@router.delete("/memories/{memory_id}", status_code=204)
async def erase_memory(request: Request, caller: RunWriter, memory_id: str) -> None:
    if not await memories.erase(Gateway.of(request).store, caller, id=memory_id):
        reason = f"There is no memory {memory_id[:64]!r} for this caller."
        raise RefusedError(404, "memory_not_found", reason)
