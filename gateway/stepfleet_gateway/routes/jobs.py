"""Reading a job, and the consumer's side of one: claim, renew, finish."""

import asyncio
import secrets
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from pydantic import BaseModel, Field

from stepfleet.errors import RefusedError, suggest
from stepfleet.identity import Principal
from stepfleet.jobs import BINDING_NAME, ERROR_CODE
from stepfleet.store import job_tokens, jobs
from stepfleet.store.jobs import JobRecord, JobResult
from stepfleet.tools.results import as_result
from stepfleet.tools.tool import ToolResult
from stepfleet.validation import Strict
from stepfleet_gateway.auth import RunReader, authenticate, require
from stepfleet_gateway.bodies import documented_body, read_body
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.idle_consumers import IdleConsumers

router = APIRouter(tags=["jobs"])

ClaimId = Annotated[str, Field(pattern=r"^[a-zA-Z0-9_-]{8,64}$")]
Token = Annotated[str | None, Header(alias=job_tokens.HEADER, description="The callback_token.")]


class ClaimRequest(Strict):
    claim: ClaimId | None = None
    """A random id of your own makes the request safe to repeat. By default the server makes one."""
    lease_seconds: float = Field(60, ge=0.1, le=86_400)
    """The job is taken back after this long without a renewal."""
    idempotent: bool | None = None
    """Whether the job may run again if this consumer dies. By default, as the tool says."""

    def as_lease(self) -> jobs.Lease:
        return jobs.Lease(self.claim or secrets.token_hex(12), self.lease_seconds, self.idempotent)


class ClaimNextRequest(ClaimRequest):
    binding: str = Field(pattern=BINDING_NAME)


class RenewRequest(Strict):
    claim: ClaimId


class FinishRequest(Strict):
    content: Any
    """Text, or any JSON."""
    is_error: bool = False
    code: str = Field("provider_error", pattern=ERROR_CODE)
    """With `is_error`, the code that the model sees."""

    def as_result(self) -> JobResult:
        result = as_result(self.content)
        if self.is_error:
            result = ToolResult.failure(self.code, result.content)
        return JobResult(content=result.content, error=result.error)


class ToolResultEvent(FinishRequest):
    kind: Literal["tool_result"]
    tool_call_id: str
    name: str


class CallbackRequest(Strict):
    events: list[ToolResultEvent] = Field(min_length=1, max_length=1)
    """One, since a token is good for one job."""


class Claimed(BaseModel):
    claim: str
    attempt: int


class ClaimedJob(Claimed):
    job_id: str
    binding: str
    tool: str
    tool_call_id: str
    arguments: dict[str, Any]
    tenant_id: str
    manifest_id: str
    run_id: str
    thread_id: str | None
    idempotency_key: str
    deadline_ms: int
    traceparent: str = ""
    job_url: str
    callback_url: str
    callback_token: str


def _use_consumers_share(request: Request, tenant: str) -> None:
    """Apart from the tenant's own, so that its flood of submissions costs no job its lease."""
    request.state.share = f"consumers of {tenant}"


async def _consumer(request: Request, job_id: str, token: Token = None) -> Principal:
    """The holder of this job's token, or of a key that may consume its binding."""
    store = Gateway.of(request).store
    if token is None:
        caller = await authenticate(request)
        _use_consumers_share(request, caller.tenant)
        job, _ = await jobs.get(store, caller.tenant, job_id)
        return require(caller, f"jobs:consume:{job.binding}")
    tenant, token_job_id = job_tokens.verify(store, token)
    if token_job_id != job_id:
        raise _wrong_job("id")
    _use_consumers_share(request, tenant)
    return _token_holder(tenant, job_id)


JobConsumer = Annotated[Principal, Depends(_consumer)]


@router.get("/jobs/{job_id}")
async def get_job(request: Request, caller: RunReader, job_id: str) -> JobRecord:
    job, owner = await jobs.get(Gateway.of(request).store, caller.tenant, job_id)
    if not caller.reaches(owner):
        raise jobs.not_found(job_id)
    return job.model_copy(update={"result": None}) if job.withheld else job


@router.post(
    "/jobs/claim",
    response_model=ClaimedJob,
    responses={204: {"description": "No job came in time"}},
    openapi_extra={**documented_body(ClaimNextRequest), "security": [{"bearer": []}]},
)
async def claim_next_job(
    request: Request, wait: Annotated[float, Query(ge=0, le=600)] = 0
) -> dict[str, Any] | Response:
    """Takes the tenant's oldest job for a binding. Needs the scope `jobs:consume:<binding>`."""
    caller = await authenticate(request)
    _use_consumers_share(request, caller.tenant)
    body = await read_body(request, ClaimNextRequest)
    require(caller, f"jobs:consume:{body.binding}")
    gateway, lease = Gateway.of(request), body.as_lease()
    if body.binding not in (declared := {*gateway.project.app.consumers, *gateway.settings.queues}):
        hint = suggest(
            body.binding, [name for name in declared if caller.has(f"jobs:consume:{name}")]
        )
        reason = f"Nothing declares the binding {body.binding!r}; see [queues]. {hint}"
        raise RefusedError(422, "unknown_binding", reason)
    store, now = gateway.store, asyncio.get_running_loop().time
    until = now() + wait
    idle = gateway.project.runtime.shared(IdleConsumers, lambda: IdleConsumers(store.notices))
    with idle.in_line(jobs.queued_channel(store, caller.tenant, body.binding)) as queued:
        # A job that went to a client that has left would be reported as lost.
        while not await request.is_disconnected():
            queued.clear()
            if message := await jobs.claim_next(store, caller.tenant, body.binding, lease):
                return {**job_tokens.with_callback(store, message), "claim": lease.claim}
            if now() >= until or gateway.watch.closed:
                break
            with suppress(TimeoutError):
                await asyncio.wait_for(queued.wait(), min(until - now(), 1))
            caller = await authenticate(request)  # the key may have been revoked meanwhile
    return Response(status_code=204)


@router.post("/jobs/{job_id}/claim", openapi_extra=documented_body(ClaimRequest))
async def claim_job(request: Request, consumer: JobConsumer, job_id: str) -> Claimed:
    """Takes the job that a broker's message named. On 409, drop the message."""
    lease = (await read_body(request, ClaimRequest)).as_lease()
    attempt = await jobs.claim(Gateway.of(request).store, consumer.tenant, job_id, lease)
    return Claimed(claim=lease.claim, attempt=attempt)


@router.post("/jobs/{job_id}/renew", status_code=204, openapi_extra=documented_body(RenewRequest))
async def renew_job(request: Request, consumer: JobConsumer, job_id: str) -> None:
    """Starts the lease anew. On 409, the job is no longer this consumer's."""
    body = await read_body(request, RenewRequest)
    await jobs.renew(Gateway.of(request).store, consumer.tenant, job_id, body.claim)


@router.post("/jobs/{job_id}/finish", openapi_extra=documented_body(FinishRequest))
async def finish_job(request: Request, consumer: JobConsumer, job_id: str) -> dict[str, str]:
    """The first result wins, and a repeat of it is harmless."""
    return await _finish(request, consumer, job_id, await read_body(request, FinishRequest))


@router.post(
    "/internal/sessions/{thread_id:path}/events", openapi_extra=documented_body(CallbackRequest)
)
async def post_job_result(request: Request, thread_id: str, token: Token = None) -> dict[str, str]:
    """A job's `callback_url`. For a run without a thread, the run's id takes the thread's place."""
    store = Gateway.of(request).store
    tenant, job_id = job_tokens.verify(store, token or "")
    _use_consumers_share(request, tenant)
    [event] = (await read_body(request, CallbackRequest)).events
    job, _ = await jobs.get(store, tenant, job_id)
    if thread_id != (job.thread_id or job.run_id):
        raise _wrong_job("thread")
    if (event.tool_call_id, event.name) != (job.tool_call_id, job.tool):
        raise _wrong_job("tool_call_id or name")
    return await _finish(request, _token_holder(tenant, job_id), job_id, event)


async def _finish(
    request: Request, consumer: Principal, job_id: str, body: FinishRequest
) -> dict[str, str]:
    store = Gateway.of(request).store
    await jobs.finish(store, consumer.tenant, job_id, body.as_result(), consumer.owner)
    return {"job_id": job_id}


def _token_holder(tenant: str, job_id: str) -> Principal:
    return Principal(tenant, job_id, issuer="token")


def _wrong_job(what: str) -> RefusedError:
    return RefusedError(403, "wrong_job", f"This token is for a job with another {what}.")
