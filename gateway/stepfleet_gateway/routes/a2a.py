"""Agents for other agents: cards, and A2A over JSON-RPC."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response

from stepfleet.a2a import sdk
from stepfleet.app import AGENT_NAME
from stepfleet.codec import digest, encode_strict
from stepfleet.identity import Principal
from stepfleet_gateway import sse
from stepfleet_gateway.a2a import published
from stepfleet_gateway.a2a.cards import card_of
from stepfleet_gateway.auth import Submitter, authenticate
from stepfleet_gateway.gateway import Gateway

router = APIRouter(tags=["a2a"])

CARD_SECONDS = 60
Name = Annotated[str, Path(pattern=AGENT_NAME)]

_RPC: dict[str, Any] = {
    "responses": sse.RESPONSES,
    "openapi_extra": {"requestBody": {"required": True, "content": {"application/json": {}}}},
}


@router.get("/.well-known/agent-card.json")
@router.get("/a2a/.well-known/agent-card.json")
async def get_default_card(request: Request) -> Response:
    """The card of the published agent named `default`, or of the only one."""
    return await _card(request, None)


@router.get("/a2a/{name}/.well-known/agent-card.json")
async def get_card(request: Request, name: Name) -> Response:
    """The operator's agents have public cards. A tenant's own need one of its credentials."""
    return await _card(request, name)


@router.post("/a2a", **_RPC)
@router.post("/a2a/", **_RPC)
async def call_default_agent(request: Request, caller: Submitter) -> Response:
    """For the published agent named `default`, or the only one."""
    manifest = await published.find(Gateway.of(request), caller.tenant, None)
    return await _call(request, caller, manifest.metadata.name)


@router.post("/a2a/{name}", **_RPC)
@router.post("/a2a/{name}/", **_RPC)
async def call_agent(request: Request, caller: Submitter, name: Name) -> Response:
    """A2A 1.0 and 0.3. A task is a run, and a context is a thread."""
    return await _call(request, caller, name)


async def _call(request: Request, caller: Principal, name: str) -> Response:
    state = request.app.state
    if not hasattr(state, "a2a"):  # the SDK loads now, so that no start-up pays for it
        state.a2a = await sdk.load("stepfleet_gateway.a2a.rpc")
    response: Response = await state.a2a.answer(request, caller, name)
    return response


async def _card(request: Request, name: str | None) -> Response:
    gateway, is_public = Gateway.of(request), "authorization" not in request.headers
    if is_public:
        tenant = gateway.settings.anonymous.tenant if gateway.settings.anonymous else None
    else:
        tenant = (await authenticate(request)).tenant
    body = encode_strict(card_of(await published.find(gateway, tenant, name), gateway.settings))
    headers = {
        "etag": f'"{digest(body)}"',
        "cache-control": f"{'public' if is_public else 'private'}, max-age={CARD_SECONDS}",
        "vary": "authorization",
    }
    if headers["etag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(body, 200, headers, "application/json")
