"""Agents as models, for OpenAI's clients."""

from typing import Any

from fastapi import APIRouter, Request, Response

from stepfleet.codec import encode_strict
from stepfleet_gateway import sse
from stepfleet_gateway.answers import until_answered
from stepfleet_gateway.auth import RunWriter, Submitter
from stepfleet_gateway.bodies import documented_body, read_body
from stepfleet_gateway.disconnects import while_connected
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.openai.completions import chunks, completion
from stepfleet_gateway.openai.errors import OpenAIRoute
from stepfleet_gateway.openai.repeats import Attempts
from stepfleet_gateway.openai.requests import CompletionRequest
from stepfleet_gateway.runnable import runnable_agents

router = APIRouter(prefix="/v1", tags=["openai"], route_class=OpenAIRoute)


@router.get("/models")
async def list_models(request: Request, caller: RunWriter) -> dict[str, Any]:
    """The agents that the caller may run."""
    agents, _ = await runnable_agents(Gateway.of(request), caller)
    return {"object": "list", "data": [_model(name) for name in agents]}


@router.get("/models/{name}")
async def get_model(request: Request, caller: RunWriter, name: str) -> dict[str, Any]:
    pin = await Gateway.of(request).project.catalog.latest_pin(caller.tenant, name)
    pin.inbound.check(caller)
    return _model(name)


@router.post(
    "/chat/completions",
    responses=sse.RESPONSES,
    openapi_extra=documented_body(CompletionRequest),
)
async def create_completion(request: Request, caller: Submitter) -> Response:
    """One run. The header `x-thread-id` puts it on a thread, and `x-run-id` in the answer names it.

    An `Idempotency-Key` works as on `/runs`.
    """
    gateway, body = Gateway.of(request), await read_body(request, CompletionRequest)
    wanted = body.as_run(request.headers.get("x-thread-id"))
    attempts = Attempts(request, caller, wanted)
    run = await gateway.submit(caller, wanted, idempotency_key=await attempts.idempotency_key())
    headers = {"x-run-id": run.id, "x-request-id": run.id}
    if run.thread_id:
        headers["x-thread-id"] = run.thread_id
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        # A client that has had the headers of a stream does not retry.
        await attempts.answered()
        return sse.response(chunks(gateway, caller, run, with_usage=with_usage), headers)
    run = await while_connected(request, until_answered(gateway, caller, run))
    if not await request.is_disconnected():
        await attempts.answered()
    return Response(encode_strict(completion(run)), 200, headers, "application/json")


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "stepfleet"}
