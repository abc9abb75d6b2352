"""Reading the audit trail."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request

from stepfleet.identity import Principal
from stepfleet.store import audit
from stepfleet_gateway.auth import Needs
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.pages import FILTERED, Limit, Page, TimeFilter

router = APIRouter(tags=["audit"])


@router.get("/audit", dependencies=FILTERED)
async def list_audit_rows(
    request: Request,
    caller: Annotated[Principal, Depends(Needs("audit:read"))],
    event_type: str | None = None,
    run_id: str | None = None,
    after: TimeFilter = None,
    before: TimeFilter = None,
    cursor: Annotated[str | None, Query(pattern=audit.ROW_ID)] = None,
    limit: Limit = 50,
) -> Page[audit.AuditRow]:
    """The tenant's audit rows, newest first."""
    wanted = audit.AuditFilter(event_type, run_id, after, before)
    store = Gateway.of(request).store
    items, following = await audit.search(store, caller.tenant, wanted, cursor, limit)
    return Page(items=items, next=following)
