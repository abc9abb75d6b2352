"""What a run was asked, and what it sent to its models."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel

from stepfleet.codec import decode
from stepfleet.engine.conversation import as_input
from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.messages import Message, as_messages
from stepfleet.models.sent import SETTINGS, SentRequests
from stepfleet.store import leases, runs
from stepfleet.store.connection import Store
from stepfleet.store.threads import StoredThread
from stepfleet_gateway.auth import Needs, RunReader, require
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.pages import Limit, Page

router = APIRouter(tags=["runs"])

# A request holds the agent's prompt, which is not for all who may call the agent.
PromptReader = Annotated[Principal, Depends(Needs("manifests:read"))]


class RunInput(BaseModel):
    input: str | list[dict[str, Any]] | None


@router.get("/runs/{run_id}/input")
async def get_input(request: Request, caller: RunReader, run_id: str) -> RunInput:
    """What the run was asked. Its `context` is never shown."""
    store = Gateway.of(request).store
    await runs.get(store, caller, run_id)
    start = await store.execute("HGET", runs.run_key(store, caller.tenant, run_id), "start")
    return RunInput(input=decode(start or b"{}").get("input"))


@router.get("/runs/{run_id}/requests")
async def list_requests(
    request: Request,
    caller: PromptReader,
    run_id: str,
    cursor: Annotated[int, Query(ge=0)] = 0,
    limit: Limit = 1000,
) -> Page[str]:
    """The paths of the run's model calls. Needs `runs:read` and `manifests:read`."""
    requests = await _read(Gateway.of(request).store, caller, run_id)
    paths = await asyncio.to_thread(list, iter(requests))
    stop = cursor + limit
    return Page(items=paths[cursor:stop], next=str(stop) if stop < len(paths) else None)


@router.get("/runs/{run_id}/requests/{path:path}")
async def get_request(
    request: Request, caller: PromptReader, run_id: str, path: str
) -> dict[str, Any]:
    """The prompt, messages, tools and settings of the call at `path`, such as `turn-2/model`."""
    requests = await _read(Gateway.of(request).store, caller, run_id)
    sent = await asyncio.to_thread(requests.get, path)
    if sent is None:
        raise RefusedError(404, "request_not_found", f"No model was called at {path[:200]!r}.")
    settings = {name: getattr(sent, name) for name in SETTINGS}
    return {"path": path, **settings, "messages": [each.to_json() for each in sent.messages]}


async def _read(store: Store, caller: Principal, run_id: str) -> SentRequests:
    run = await runs.get(store, require(caller, "runs:read"), run_id)
    key = runs.run_key(store, caller.tenant, run_id)
    start, said_before = await store.execute("HMGET", key, "start", "turn_start")
    thread = StoredThread(store, caller.tenant, run.thread_id or "")
    earlier = [Message.from_json(each) for each in await thread.messages(0, int(said_before or 0))]
    input = as_input(decode(start or b"{}").get("input"))
    question = [] if input is None else as_messages(input)
    history = await leases.read_log(store, key)
    return await asyncio.to_thread(SentRequests, history, earlier, question)
