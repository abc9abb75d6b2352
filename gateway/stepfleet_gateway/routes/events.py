"""A run's events, streamed or in pages."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response

from stepfleet.errors import RefusedError
from stepfleet.events import LAST_EVENTS, Event
from stepfleet.store import runs
from stepfleet_gateway import sse
from stepfleet_gateway.auth import OneRunReader
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.pages import Limit, Page

router = APIRouter(tags=["runs"])


@router.get(
    "/runs/{run_id}/events",
    response_model=Page[Event],
    responses={**sse.RESPONSES, 204: {"description": "The stream has no more events"}},
)
async def read_events(
    request: Request,
    caller: OneRunReader,
    run_id: str,
    after: Annotated[int, Query(ge=0)] = 0,
    last_event_id: Annotated[int | None, Header(ge=0)] = None,
    limit: Limit = 1000,
) -> Response | Page[Event]:
    """With `Accept: text/event-stream`, a stream that closes after the last event.

    Otherwise a page, whose `next` is the next `after`, or null once the last event is read.
    """
    gateway = Gateway.of(request)
    run = await runs.get(gateway.store, caller, run_id)
    after = after if last_event_id is None else last_event_id
    count = await runs.count_events(gateway.store, caller.tenant, run_id)
    if after > count:
        raise RefusedError(422, "invalid_request", f"after: this run has only {count} events.")
    finished = run.ended and after == count

    if sse.MEDIA_TYPE in request.headers.get("accept", ""):
        if finished:
            return Response(status_code=204)  # tells a browser to stop reconnecting
        return sse.response(_frames(gateway, caller.tenant, run_id, after))

    events = (await runs.events_after(gateway.store, caller.tenant, run_id, after, limit)).events
    if events:
        after, finished = events[-1].id, events[-1].type in LAST_EVENTS
    return Page(items=events, next=None if finished else str(after))


async def _frames(gateway: Gateway, tenant: str, run_id: str, after: int) -> AsyncIterator[bytes]:
    async with aclosing(gateway.watch.follow(tenant, run_id, after)) as batches:
        async for events in batches:
            yield sse.event_frames(events)
