"""The life of a job after its dispatch: claim, renew, finish, and the sweeps for orphans."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from stepfleet.codec import decode, encode
from stepfleet.errors import RefusedError
from stepfleet.store.connection import Store
from stepfleet.store.entries import from_epoch_ms

MAX_ATTEMPTS = 5
"""So that a job which kills its consumer does not kill them all, for ever."""

RESEND_GRACE_MS = 2000
"""Time for a message to be published, taken and claimed."""

JobStatus = Literal["queued", "running", "succeeded", "failed", "expired", "lost", "cancelled"]

_VIEW = "owner", "message", "thread", "status", "attempts", "result", "checks"
_TIMES = "created_at", "deadline", "ended_at"
_REFUSALS = {
    "queued": ("claim_lost", "was taken back, because its lease ran out"),
    "running": ("job_claimed", "is held under another claim"),
    "succeeded": ("job_finished", "already has a result, and the first one wins"),
    "failed": ("job_finished", "already has a result, and the first one wins"),
    "expired": ("job_expired", "passed its deadline"),
    "lost": ("job_lost", "was given up, because its lease ran out"),
    "cancelled": ("job_cancelled", "was closed, because its run ended or no longer waits for it"),
}


class JobResult(BaseModel):
    content: str
    error: str | None = None
    """The error's code, if the job failed."""


class JobRecord(BaseModel):
    id: str
    status: JobStatus
    binding: str
    tool: str
    tool_call_id: str
    arguments: dict[str, Any]
    run_id: str
    thread_id: str | None
    attempts: int
    result: JobResult | None
    withheld: bool
    """Whether the result has a guardrail or a judge to pass, and so shows only in its run."""
    created_at: datetime
    deadline: datetime
    ended_at: datetime | None


@dataclass(frozen=True, slots=True)
class Lease:
    """What a consumer asks for when it claims."""

    claim: str
    """Chosen by the claimant, so that it can repeat a claim whose answer was lost."""
    seconds: float
    idempotent: bool | None

    @property
    def arguments(self) -> tuple[str, int, str]:
        stated = "" if self.idempotent is None else str(int(self.idempotent))
        return self.claim, round(self.seconds * 1000), stated


async def get(store: Store, tenant: str, job_id: str) -> tuple[JobRecord, str]:
    """The job and its owner. The caller checks who may read it, and heeds `withheld`."""
    fields = await store.execute("HMGET", _key(store, tenant, job_id), *_VIEW, *_TIMES)
    owner, message, thread, status, attempts, result, checks, *times = fields
    created_at, deadline, ended_at = times
    if owner is None:
        raise not_found(job_id)
    record = {
        **decode(message),
        "id": job_id,
        "thread_id": thread and thread.decode(),
        "status": status.decode(),
        "attempts": int(attempts),
        "result": result and decode(result),
        "withheld": bool(checks) and status in (b"succeeded", b"failed"),
        "created_at": from_epoch_ms(created_at),
        "deadline": from_epoch_ms(deadline),
        "ended_at": ended_at and from_epoch_ms(ended_at),
    }
    return JobRecord.model_validate(record), owner.decode()


async def claim(store: Store, tenant: str, job_id: str, lease: Lease) -> int:
    """Returns the number of this attempt."""
    reply = await store.call("job_claim", _key(store, tenant, job_id), *lease.arguments)
    return _granted(job_id, *reply)


async def claim_next(
    store: Store, tenant: str, binding: str, lease: Lease
) -> dict[str, Any] | None:
    """The message of the oldest unclaimed job, with its `attempt`."""
    taken = await store.call(
        "job_claim_next", queued_channel(store, tenant, binding), *lease.arguments
    )
    return {**decode(taken[0]), "attempt": taken[1]} if taken else None


async def renew(store: Store, tenant: str, job_id: str, claim: str) -> None:
    _granted(job_id, *await store.call("job_renew", _key(store, tenant, job_id), claim))


async def finish(store: Store, tenant: str, job_id: str, result: JobResult, actor: str) -> None:
    """A repeat of the result that won is no error."""
    key, code = _key(store, tenant, job_id), result.error or ""
    _granted(job_id, *await store.call("job_finish", key, encode(result), code, actor))


async def unsafe_paths(store: Store, run_key: str) -> set[str]:
    """The paths of the run's calls whose job has begun, and must not be repeated."""
    rows = await _of_run(store, run_key, "path", "idempotent", "attempts")
    return {path.decode() for path, safe, attempts in rows if safe == b"0" and int(attempts)}


async def results_by_path(
    store: Store, run_key: str, *, waited_only: bool = True
) -> dict[str, dict[str, Any]]:
    """`content` and `error` of each of the run's ended jobs, by its call's path."""
    return {
        path.decode(): decode(result)
        for path, wait, result in await _of_run(store, run_key, "path", "wait", "result")
        if result and (wait == b"1" or not waited_only)
    }


async def expire_overdue(store: Store) -> None:
    while await store.call("jobs_expire"):
        pass


async def take_back_lapsed(store: Store) -> None:
    while await store.call("jobs_lapse", store.settings.lease_seconds * 1000, MAX_ATTEMPTS):
        pass


async def bindings_in_use(store: Store) -> list[str]:
    return [name.decode() for name in await store.execute("HKEYS", f"{store.prefix}:jobs:bindings")]


async def resend_lost(store: Store, binding: str, queue_is_empty: bool) -> bool:
    """False if the binding is idle, so that any message left in its queue is stale."""
    return bool(await store.call("jobs_resend", binding, int(queue_is_empty), RESEND_GRACE_MS))


def queued_channel(store: Store, tenant: str, binding: str) -> str:
    """Carries a notice whenever one of the tenant's jobs becomes free to claim."""
    return store.key(tenant, "jobs", "queued", binding)


def not_found(job_id: str) -> RefusedError:
    return RefusedError(404, "job_not_found", f"There is no job {job_id[:64]!r} for this caller.")


async def _of_run(store: Store, run_key: str, *fields: str) -> list[Any]:
    keys = await store.execute("SMEMBERS", f"{run_key}:jobs")
    return await asyncio.gather(*(store.execute("HMGET", key, *fields) for key in keys))


def _key(store: Store, tenant: str, job_id: str) -> str:
    if ":" in job_id:
        raise not_found(job_id)
    return store.key(tenant, "job", job_id)


def _granted(job_id: str, status: bytes, grant: int | None) -> int:
    if grant:
        return grant
    if status == b"missing":
        raise not_found(job_id)
    code, reason = _REFUSALS[status.decode()]
    raise RefusedError(409, code, f"Job {job_id} {reason}.")
