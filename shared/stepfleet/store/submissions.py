"""Accepting a run: once for each idempotency key."""

from dataclasses import dataclass, field

from stepfleet.codec import digest, encode, in_key_order
from stepfleet.errors import RefusedError
from stepfleet.identity import Principal
from stepfleet.ids import created_at, new_id
from stepfleet.inbound import Inbound
from stepfleet.runs import Run, RunRequest
from stepfleet.store import quotas, runs, threads, webhook_targets
from stepfleet.store.connection import Store
from stepfleet.store.entries import event_line


@dataclass(frozen=True, slots=True)
class Pin:
    """The agent as it was at submission. The run keeps it whatever is published later."""

    version: str | None = None
    definition: bytes = b""
    """Empty for a runner that is written in Python."""
    generation: str | None = None
    """The tenant's last change to its manifests when this was made. None if that is no matter."""
    keeps_threads: bool = True
    inbound: Inbound = field(default_factory=Inbound)
    traced: bool = True


class StalePinError(Exception):
    """The tenant has changed its manifests since the pin was made. Nothing was stored."""


async def accept(
    store: Store,
    caller: Principal,
    request: RunRequest,
    pin: Pin,
    idempotency_key: str | None,
    *,
    make_thread: bool = False,
    traceparent: str = "",
) -> Run:
    """Stores the run and queues it. The same key gives the run that it made before."""
    repeatable = {}
    if idempotency_key is not None:  # by the request as it came, whatever the agent makes of it
        repeatable["idempotency"] = _idempotency_record(store, caller, idempotency_key)
        repeatable["request_digest"] = _request_digest(store, request, make_thread)
    if not pin.keeps_threads:
        if caller.is_anonymous and request.thread_id:  # a token starts runs only on its thread
            raise threads.refusal("thread_not_found", request.thread_id)
        request, make_thread = request.model_copy(update={"thread_id": None}), False
    about = {
        "id": (id := new_id("run")),
        "agent": request.agent,
        "agent_version": pin.version,
        "priority": request.priority,
        "metadata": request.metadata,
        "created_at": created_at(id),
    }
    run = Run.model_validate({**about, "status": "queued"})
    start = {"input": request.input_taken(), "principal": caller}
    if request.peer_hops:
        start["hops"] = request.peer_hops
    if traceparent:
        start["traceparent"] = traceparent
    if request.context:
        start["sealed_context"] = store.vault.seal(encode(request.context))
    thread_id = request.thread_id or (new_id("thread") if make_thread else None)
    fields: dict[str, str | bytes] = {
        "owner": caller.owner,
        "agent": request.agent,
        "priority": request.priority,
        "about": encode(about),
        "start": encode(start),
        "definition": digest(pin.definition) if pin.definition else "",
        **repeatable,
    }
    if request.webhook:
        fields["webhooks"] = webhook_targets.at_submission(store, caller.tenant, request.webhook)
    key = runs.run_key(store, caller.tenant, run.id)
    queued = event_line("run.queued", "", {"agent": request.agent})
    pairs = (part for pair in fields.items() for part in pair)
    terms = _thread_terms(store, caller, request, thread_id) if thread_id else b""
    quota = quotas.terms(store, caller)
    generation = "any" if pin.generation is None else pin.generation
    verdict, detail = await store.call(
        "accept", key, queued, pin.definition, terms, quota, generation, *pairs
    )
    if verdict == b"stale":
        raise StalePinError
    if verdict == b"over_quota":
        raise quotas.refusal(detail)
    if verdict == b"refused":
        raise threads.refusal(detail.decode(), thread_id or "")
    if verdict == b"conflict":
        raise _conflict(detail.decode())
    if verdict == b"accepted":
        run.thread_id = thread_id
        return run
    return await runs.get(store, caller, detail.decode())


async def accepted_before(
    store: Store, caller: Principal, request: RunRequest, idempotency_key: str, *, make_thread: bool
) -> Run | None:
    """The run that `accept` gave for this key. It only reads, so a full Redis serves it too."""
    found = await store.execute("GET", _idempotency_record(store, caller, idempotency_key))
    if found is None:
        return None
    run = await runs.get(store, caller, found.decode())
    body = await store.execute("HGET", runs.run_key(store, caller.tenant, run.id), "request_digest")
    if body != _request_digest(store, request, make_thread).encode():
        raise _conflict(run.id)
    return run


def _thread_terms(store: Store, caller: Principal, request: RunRequest, thread_id: str) -> bytes:
    return encode(
        {
            "id": thread_id,
            "named": request.thread_id is not None,
            "any_owner": caller.only_owner is None,
            "must_exist": caller.is_anonymous and request.thread_id is not None,
            "has_input": request.input is not None,
            "on_busy": request.on_busy,
            "most_queued": store.settings.thread_queue_limit,
        }
    )


def _idempotency_record(store: Store, caller: Principal, idempotency_key: str) -> str:
    return store.key(caller.tenant, "idempotency", digest(encode((caller.owner, idempotency_key))))


def _conflict(run_id: str) -> RefusedError:
    reason = f"This Idempotency-Key made run {run_id} from another body. Use a new key."
    return RefusedError(409, "idempotency_conflict", reason)


def _request_digest(store: Store, request: RunRequest, make_thread: bool) -> str:
    body = encode((in_key_order(request.model_dump(exclude_defaults=True)), make_thread))
    # A plain digest would let a reader of Redis try guesses at a short secret.
    return store.vault.derive("request", digest(body))[0].hex() if request.context else digest(body)
