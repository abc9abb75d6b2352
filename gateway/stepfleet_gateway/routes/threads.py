"""Reading and erasing a conversation."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from stepfleet.store import threads
from stepfleet.threads import Thread
from stepfleet_gateway.auth import OneRunReader, OneRunWriter
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.pages import Limit

router = APIRouter(tags=["threads"])


@router.get("/threads/{thread_id}")
async def get_thread(
    request: Request,
    caller: OneRunReader,
    thread_id: str,
    cursor: Annotated[int, Query(ge=0, description="The position of the first message.")] = 0,
    limit: Limit = 1000,
) -> Thread:
    return await threads.get(Gateway.of(request).store, caller, thread_id, cursor, limit)


@router.delete("/threads/{thread_id}", status_code=204)
async def erase_thread(request: Request, caller: OneRunWriter, thread_id: str) -> None:
    """Erases the thread with its runs. 409 while one of them has not ended."""
    await threads.erase(Gateway.of(request).store, caller, thread_id)
