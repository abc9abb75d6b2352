"""Submitting, reading and listing runs."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response

from stepfleet.runs import Run, RunRequest, Status
from stepfleet.store import runs
from stepfleet_gateway.auth import OneRunReader, OneRunWriter, RunReader, Submitter
from stepfleet_gateway.bodies import documented_body, read_body
from stepfleet_gateway.disconnects import wait_for_end
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.pages import FILTERED, IdCursor, Limit, Page, TimeFilter

router = APIRouter(tags=["runs"])

Wait = Annotated[float, Query(ge=0, le=600, description="Seconds to wait for the run to end.")]


@router.post(
    "/runs",
    status_code=202,
    responses={200: {"model": Run, "description": "The run has ended"}},
    openapi_extra=documented_body(RunRequest),
)
async def submit_run(
    request: Request,
    response: Response,
    caller: Submitter,
    wait: Wait = 0,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> Run:
    """Once this answers 202, the run is on disk and will be finished."""
    body = await read_body(request, RunRequest)
    run = await Gateway.of(request).submit(caller, body, idempotency_key=idempotency_key)
    run = await wait_for_end(request, caller, run, wait)
    response.headers["location"] = f"/runs/{run.id}"
    if wait and run.ended:
        response.status_code = 200
    return run


@router.get("/runs/{run_id}")
async def get_run(request: Request, caller: OneRunReader, run_id: str, wait: Wait = 0) -> Run:
    run = await runs.get(Gateway.of(request).store, caller, run_id)
    return await wait_for_end(request, caller, run, wait)


@router.post(
    "/runs/{run_id}/cancel",
    responses={202: {"model": Run, "description": "The cancel is stored, and the run is stopping"}},
)
async def cancel_run(
    request: Request, response: Response, caller: OneRunWriter, run_id: str, wait: Wait = 0
) -> Run:
    """Nothing new starts afterwards. A run that had already ended keeps its status."""
    run = await Gateway.of(request).cancel(caller, run_id)
    run = await wait_for_end(request, caller, run, wait)
    response.status_code = 200 if run.ended else 202
    return run


@router.get("/runs", dependencies=FILTERED)
async def list_runs(
    request: Request,
    caller: RunReader,
    agent: str | None = None,
    status: Status | None = None,
    thread_id: str | None = None,
    created_after: TimeFilter = None,
    created_before: TimeFilter = None,
    cursor: IdCursor = None,
    limit: Limit = 50,
) -> Page[Run]:
    """The caller's runs, or with `runs:any` the tenant's, newest first."""
    wanted = runs.RunFilter(agent, status, created_after, created_before, thread_id)
    items, following = await runs.search(Gateway.of(request).store, caller, wanted, cursor, limit)
    return Page(items=items, next=following)
