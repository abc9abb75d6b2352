"""The signing secret, and the deliveries that were made or are due."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel

from stepfleet.identity import Principal
from stepfleet.store import deliveries, webhook_secrets
from stepfleet.webhooks.schema import Delivery, DeliveryStatus
from stepfleet.webhooks.signatures import as_secret
from stepfleet_gateway.auth import Needs, RunReader, RunWriter
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.pages import FILTERED, IdCursor, Limit, Page

router = APIRouter(prefix="/webhooks", tags=["webhooks"])

DAY = 86_400
Admin = Annotated[Principal, Depends(Needs("admin"))]
Grace = Annotated[int, Query(ge=0, le=30 * DAY, description="How long earlier secrets sign too.")]


class WebhookSecret(BaseModel):
    secret: str


@router.get("/secret")
async def get_webhook_secret(request: Request, response: Response, caller: Admin) -> WebhookSecret:
    """The secret with which the tenant's receivers verify requests."""
    keys = await webhook_secrets.signing_keys(Gateway.of(request).store, caller.tenant)
    response.headers["cache-control"] = "no-store"
    return WebhookSecret(secret=as_secret(keys[0]))


@router.post("/secret/rotate")
async def rotate_webhook_secret(
    request: Request, response: Response, caller: Admin, grace_seconds: Grace = DAY
) -> WebhookSecret:
    await webhook_secrets.rotate(Gateway.of(request).store, caller, grace_seconds)
    return await get_webhook_secret(request, response, caller)


@router.get("/deliveries", dependencies=FILTERED)
async def list_deliveries(
    request: Request,
    caller: RunReader,
    run_id: str | None = None,
    status: DeliveryStatus | None = None,
    cursor: IdCursor = None,
    limit: Limit = 50,
) -> Page[Delivery]:
    """Those of the caller's runs, or with `runs:any` the tenant's, newest first."""
    store = Gateway.of(request).store
    items, following = await deliveries.search(store, caller, run_id, status, cursor, limit)
    return Page(items=items, next=following)


@router.get("/deliveries/{delivery_id}")
async def get_delivery(request: Request, caller: RunReader, delivery_id: str) -> Delivery:
    return await deliveries.get(Gateway.of(request).store, caller, delivery_id)


@router.post("/deliveries/{delivery_id}/redeliver", status_code=202)
async def redeliver(request: Request, caller: RunWriter, delivery_id: str) -> Delivery:
    """Sends it again now, under the same `webhook-id`, with a fresh round of retries."""
    return await deliveries.redeliver(Gateway.of(request).store, caller, delivery_id)
