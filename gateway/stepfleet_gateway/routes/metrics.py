"""For Prometheus."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest

from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.telemetry import fleet_metrics
from stepfleet.telemetry.metrics_port import CONTENT_TYPE
from stepfleet_gateway.auth import Needs
from stepfleet_gateway.gateway import Gateway

router = APIRouter(tags=["health"])


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(
    request: Request, caller: Annotated[Principal, Depends(Needs("metrics:read"))]
) -> PlainTextResponse:
    """This gateway's metrics and the fleet's. They cover every tenant, so are the operator's."""
    gateway = Gateway.of(request)
    if caller.tenant != gateway.settings.operator_tenant:
        reason = "Metrics are for a credential of the tenant that `operator_tenant` names."
        raise RefusedError(403, "not_operator", reason)
    own = await asyncio.to_thread(generate_latest)
    fleet = await fleet_metrics.render(gateway.store)
    return PlainTextResponse(own + fleet, media_type=CONTENT_TYPE)
