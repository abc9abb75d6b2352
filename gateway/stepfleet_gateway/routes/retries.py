"""Trying an ended run again."""

import asyncio

from fastapi import APIRouter, Request, Response

from stepfleet.errors import RefusedError
from stepfleet.runners.retry import plan_retry
from stepfleet.runs import RetryRequest, Run
from stepfleet.store import jobs, leases, retries, runs
from stepfleet_gateway.auth import RunWriter, require
from stepfleet_gateway.bodies import documented_body, read_body
from stepfleet_gateway.disconnects import wait_for_end
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.routes.runs import Wait

router = APIRouter(tags=["runs"])


@router.post(
    "/runs/{run_id}/retry",
    status_code=202,
    responses={200: {"model": Run, "description": "The new run has ended"}},
    openapi_extra=documented_body(RetryRequest, required=False),
)
async def retry_run(
    request: Request, response: Response, caller: RunWriter, run_id: str, wait: Wait = 0
) -> Run:
    """A new run that reuses the successes, and redoes failures and steps whose input changed."""
    gateway = Gateway.of(request)
    store = gateway.store
    body = await read_body(request, RetryRequest, required=False)
    ended = await runs.get(store, caller, run_id)
    if body.limits:
        require(caller, "admin")
    if not ended.ended:
        raise RefusedError(409, "run_not_ended", f"This run is still {ended.status}.")
    await gateway.check_retry(caller, ended)
    key = runs.run_key(store, caller.tenant, run_id)
    history = await leases.read_log(store, key)
    job_results = await jobs.results_by_path(store, key, waited_only=False)
    carried = await asyncio.to_thread(plan_retry, ended, history, job_results, body.redo)
    run = await retries.accept(store, caller, ended, body, carried)
    run = await wait_for_end(request, caller, run, wait)
    response.headers["location"] = f"/runs/{run.id}"
    if wait and run.ended:
        response.status_code = 200
    return run
