"""Accepting a run that repeats an ended one."""

from dataclasses import dataclass
from typing import Any

from stepfleet.codec import decode, digest, encode
from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.ids import created_at, new_id
from stepfleet.runs import RetryRequest, Run
from stepfleet.store import quotas, runs
from stepfleet.store.connection import Store
from stepfleet.store.entries import event_line

_COPIED = ("owner", "agent", "priority", "about", "start", "definition", "webhooks")
_REFUSALS = {
    b"thread_moved_on": (409, "The thread has gone on since this run. Send a new message on it."),
    b"run_not_found": (404, "The run has been erased."),
}


@dataclass(frozen=True, slots=True)
class Carried:
    """What a retry starts with."""

    note: bytes
    """The first line of its steps."""
    unknown_outcomes: dict[str, str]
    inbox: list[dict[str, Any]]
    """The job results that the ended run took from its thread."""
    spending: dict[str, Any]
    """The counters of its budget."""


async def pinned_definition(store: Store, tenant: str, run_id: str) -> bytes:
    """Empty for a runner that is written in Python."""
    name = await store.execute("HGET", runs.run_key(store, tenant, run_id), "definition")
    return await store.execute("HGET", store.key(tenant, "definitions"), name or "") or b""


async def accept(
    store: Store, caller: Principal, ended: Run, request: RetryRequest, carried: Carried
) -> Run:
    """A run has one retry, so that no failed call is made twice. Asking again gives that one."""
    tenant = caller.tenant
    found = await store.execute("HMGET", runs.run_key(store, tenant, ended.id), *_COPIED)
    fields = {name: value for name, value in zip(_COPIED, found, strict=True) if value is not None}
    if not fields:
        raise _refusal(b"run_not_found")
    id = new_id("run")
    about = decode(fields["about"]) | {"id": id, "created_at": created_at(id), "retry_of": ended.id}
    start = decode(fields["start"]) | {"retry_of": ended.id}
    if fields["owner"].decode() == caller.owner:
        start["principal"] = caller  # with the scopes that it has now
    raised = request.limits.stated() if request.limits else {}
    start["limits"] = start.get("limits", {}) | raised
    unknown = [{"path": path, "tool": tool} for path, tool in carried.unknown_outcomes.items()]
    fields |= {
        "about": encode(about),
        "start": encode(start),
        "progress": encode({"unknown_outcomes": unknown, "spending": carried.spending}),
        "idempotency": store.key(tenant, "idempotency", f"retry-{ended.id}"),
        "request_digest": digest(encode((sorted(set(request.redo)), raised))),
    }
    definition = await pinned_definition(store, tenant, ended.id)
    verdict, detail = await store.call(
        "retry",
        runs.run_key(store, tenant, about["id"]),
        runs.run_key(store, tenant, ended.id),
        event_line("run.queued", "", {"agent": ended.agent, "retry_of": ended.id}),
        carried.note,
        definition,
        encode([encode(result).decode() for result in carried.inbox]),
        quotas.terms(store, caller),
        *(part for pair in fields.items() for part in pair),
    )
    if verdict == b"over_quota":
        raise quotas.refusal(detail)
    if verdict == b"refused":
        raise _refusal(detail)
    if verdict == b"conflict":
        reason = f"Run {detail.decode()} is this run's retry, with another body. Retry that one."
        refusal = RefusedError(409, "already_retried", reason)
        refusal.members = {"run_id": detail.decode()}
        raise refusal
    return await runs.get(store, caller, detail.decode())


def _refusal(code: bytes) -> RefusedError:
    status, message = _REFUSALS[code]
    return RefusedError(status, code.decode(), message)
