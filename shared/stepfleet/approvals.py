"""An approval, as the API shows it."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from stepfleet.runs import ApprovalStatus


class RuleShown(BaseModel):
    id: str
    description: str


class Approval(BaseModel):
    id: str
    run_id: str
    agent: str
    path: str
    tool: str
    arguments: dict[str, Any]
    status: ApprovalStatus
    rules: list[RuleShown]
    """Those that ask for it."""
    required_scopes: list[str]
    """What an approver needs besides `approvals:decide`."""
    requested_by: str
    approver: str | None = None
    note: str | None = None
    edited_args: dict[str, Any] | None = None
    created_at: datetime
    expires_at: datetime
    decided_at: datetime | None = None
