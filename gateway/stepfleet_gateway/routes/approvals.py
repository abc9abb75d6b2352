"""Listing and deciding approvals. Approvers see the whole tenant's, whoever owns the run."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request

from stepfleet.approvals import Approval
from stepfleet.errors import RefusedError, ToolError
from stepfleet.governance.rules import DECIDE_SCOPE, OWN_SCOPE
from stepfleet.identity import Principal
from stepfleet.runs import ApprovalStatus
from stepfleet.store import approvals
from stepfleet.store.approvals import Decision
from stepfleet.tools.argument_schema import ArgumentSchema
from stepfleet_gateway.auth import Needs, require
from stepfleet_gateway.bodies import documented_body, read_body
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.pages import FILTERED, IdCursor, Limit, Page

router = APIRouter(prefix="/approvals", tags=["approvals"])

Reader = Annotated[Principal, Depends(Needs("approvals:read"))]
Approver = Annotated[Principal, Depends(Needs(DECIDE_SCOPE))]


@router.get("", dependencies=FILTERED)
async def list_approvals(
    request: Request,
    caller: Reader,
    status: ApprovalStatus | None = None,
    run_id: str | None = None,
    cursor: IdCursor = None,
    limit: Limit = 50,
) -> Page[Approval]:
    """The tenant's approvals, newest first."""
    store = Gateway.of(request).store
    items, following = await approvals.search(store, caller.tenant, status, run_id, cursor, limit)
    return Page(items=items, next=following)


@router.get("/{approval_id}")
async def get_approval(request: Request, caller: Reader, approval_id: str) -> Approval:
    return await approvals.get(Gateway.of(request).store, caller.tenant, approval_id)


@router.post("/{approval_id}/decide", openapi_extra=documented_body(Decision))
async def decide_approval(request: Request, caller: Approver, approval_id: str) -> Approval:
    """Needs the approval's `required_scopes` too. A second or late decision is 409.

    Approving a call of the caller's own run also needs `approvals:own`.
    """
    store = Gateway.of(request).store
    approval = await approvals.get(store, caller.tenant, approval_id)
    for scope in approval.required_scopes:
        require(caller, scope)
    decision = await read_body(request, Decision)
    is_own = approval.requested_by == caller.owner
    if is_own and decision.status == "approved" and not caller.has(OWN_SCOPE):
        reason = f"This is your own run. Ask another approver, or get the scope {OWN_SCOPE}."
        raise RefusedError(403, "own_approval", reason)
    if decision.edited_args is not None and approval.status == "pending":
        schema = await approvals.schema_of(store, caller.tenant, approval_id)
        try:
            ArgumentSchema(schema).check(decision.edited_args)
        except ToolError as error:
            raise RefusedError(422, "invalid_request", f"edited_args: {error.message}") from None
    await approvals.decide(store, caller, approval_id, decision)
    return await approvals.get(store, caller.tenant, approval_id)
