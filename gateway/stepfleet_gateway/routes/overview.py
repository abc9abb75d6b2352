"""Who the caller is, and how its tenant and the fleet are doing."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, ConfigDict

from stepfleet.identity import Principal
from stepfleet.store import health
from stepfleet_gateway.auth import Needs, RunReader, require
from stepfleet_gateway.gateway import Gateway

router = APIRouter(tags=["health"])


class Caller(BaseModel):
    tenant: str
    subject: str
    owner: str
    scopes: list[str]


class Overview(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    tenant: health.TenantHealth
    has_workers: bool
    fleet: health.FleetHealth | None = None
    """Only for a caller of `operator_tenant` with the scope `admin`."""
    samples: list[health.Sample] | None = None
    """The fleet's last hour, for the same callers."""


@router.get("/whoami")
async def get_caller(caller: Annotated[Principal, Depends(Needs(None))]) -> Caller:
    """Whom this credential stands for. It needs no scope."""
    return Caller.model_validate(caller, from_attributes=True)


@router.get("/fleet")
async def get_overview(request: Request, caller: RunReader) -> Overview:
    """The tenant's load and, for the operator, the fleet's. Needs `runs:read` and `runs:any`."""
    store = Gateway.of(request).store
    tenant = await health.read_tenant(store, require(caller, "runs:any").tenant)
    fleet = await health.read_fleet(store)
    overview = Overview(tenant=tenant, has_workers=fleet.count("worker") > 0)
    if caller.tenant == store.settings.operator_tenant and caller.has("admin"):
        overview.fleet, overview.samples = fleet, await health.samples(store)
    return overview
