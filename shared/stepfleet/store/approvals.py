"""Reading and deciding approvals. A run makes them with the effect `request_approval`."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from stepfleet.approvals import Approval
from stepfleet.codec import decode, encode
from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.ids import new_id
from stepfleet.runs import ApprovalStatus
from stepfleet.store import indexes
from stepfleet.store.connection import Store
from stepfleet.store.entries import from_epoch_ms
from stepfleet.validation import Strict

_VIEW = ("about", "status", "decision", "created_at", "expires_at", "decided_at")


class Decision(Strict):
    status: Literal["approved", "denied"]
    note: str | None = Field(None, max_length=2000)
    """Kept with the approval. With a denial, the model is told it."""
    edited_args: dict[str, Any] | None = None
    """All the arguments to call the tool with, in place of the model's."""

    @model_validator(mode="after")
    def _only_approvals_edit(self) -> Self:
        if self.edited_args is not None and self.status != "approved":
            raise ValueError("edited_args goes only with the status approved")
        return self


async def get(store: Store, tenant: str, approval_id: str) -> Approval:
    fields = await store.execute("HMGET", _key(store, tenant, approval_id), *_VIEW)
    if fields[0] is None:
        raise _not_found(approval_id)
    return _view(fields)


async def schema_of(store: Store, tenant: str, approval_id: str) -> Any:
    """The JSON Schema of the tool's arguments."""
    if (schema := await store.execute("HGET", _key(store, tenant, approval_id), "schema")) is None:
        raise _not_found(approval_id)
    return decode(schema)


async def search(
    store: Store,
    tenant: str,
    status: ApprovalStatus | None,
    run_id: str | None,
    cursor: str | None,
    limit: int,
) -> tuple[list[Approval], str | None]:
    """Newest first. A page may be short; the list ends when no cursor comes back."""
    among = indexes.chosen(store.key(tenant, "approvals"), {"status": status, "run": run_id})
    ids, following = await indexes.search(store, among, cursor, limit)
    reads = [store.execute("HMGET", _key(store, tenant, id), *_VIEW) for id in ids]
    rows = [await read for read in reads]
    return [_view(row) for row in rows if row[0]], following


async def decide(store: Store, approver: Principal, approval_id: str, decision: Decision) -> None:
    """The caller has checked the approver's scopes. Of several decisions, the first holds."""
    verdict = await store.call(
        "approval_decide",
        _key(store, approver.tenant, approval_id),
        new_id("try"),
        decision.status,
        encode({**decision.model_dump(exclude_none=True), "approver": approver.owner}),
        approver.owner,
        int(decision.edited_args is not None),
    )
    if verdict != b"decided":
        raise RefusedError(409, "approval_closed", f"This approval is already {verdict.decode()}.")


async def expire_overdue(store: Store) -> None:
    while await store.call("approvals_expire"):
        pass


def _key(store: Store, tenant: str, approval_id: str) -> str:
    if ":" in approval_id:
        raise _not_found(approval_id)
    return store.key(tenant, "approval", approval_id)


def _view(fields: Sequence[Any]) -> Approval:
    about, status, decision, *times = fields
    moments = {name: at and from_epoch_ms(at) for name, at in zip(_VIEW[3:], times, strict=True)}
    known = {**decode(about), **decode(decision or b"{}"), "status": status.decode(), **moments}
    return Approval.model_validate(known)


def _not_found(approval_id: str) -> RefusedError:
    return RefusedError(404, "approval_not_found", f"There is no approval {approval_id[:64]!r}.")
