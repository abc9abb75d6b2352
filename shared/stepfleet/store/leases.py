"""A worker's side of the store: claim a run, keep it, write to it, lose it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stepfleet.codec import decode, encode
from stepfleet.identity import Principal
from stepfleet.store.connection import Store
from stepfleet.store.entries import Commit, Effect, End, History, Park, Signal, Transition

_ENTRIES_A_READ = 500
_CANCELS_A_READ = 500


@dataclass(frozen=True, slots=True)
class ThreadTurn:
    """How the thread stood when the run's turn came."""

    thread_id: str
    start: int
    inbox_count: int


@dataclass(frozen=True, slots=True)
class Claim:
    key: str
    fence: int
    """Rises with every claim. Only the latest may write."""
    run_id: str
    agent: str
    definition: str
    """The digest of the pinned definition; empty for a runner that is written in Python."""
    batch: bool
    principal: Principal
    input: Any
    has_history: bool
    turn: ThreadTurn | None
    sealed_context: str = ""
    traceparent: str = ""
    retry_of: str = ""
    hops: int = 0
    limits: dict[str, Any] | None = None
    """Those that an admin gave a retry."""
    strikes: int = 0
    """How many of its leases have lapsed. This count and the next two start again after a wait."""
    crashes: int = 0
    """How many cells have died under it and other runs."""
    kills: int = 0
    """How many have died under it alone."""


async def claim(store: Store, worker: str, most: int, most_batch: int) -> list[Claim]:
    """Takes the runs whose turn it is. If the answer is lost, their leases lapse."""
    rows = await store.call("claim", worker, store.settings.lease_ms, most, most_batch)
    return [_claim(*row) for row in rows]


async def claim_cancelled(store: Store, run_key: str) -> Claim | None:
    """Takes a run that was told to stop, unless it has ended or a worker holds it."""
    row = await store.call("claim_cancelled", run_key, store.settings.lease_ms)
    return _claim(*row) if row else None


async def cancelling(store: Store) -> list[str]:
    """The keys of some runs that were told to stop and have yet to end."""
    return [key.decode() for key in await store.call("cancelling", _CANCELS_A_READ)]


async def renew(store: Store, claims: Sequence[Claim]) -> list[int | None]:
    """For each claim: how many signals its run has been sent, or None if the lease is lost."""
    pairs = (part for held in claims for part in (held.key, held.fence))
    counts: list[int | None] = await store.call("renew", store.settings.lease_ms, *pairs)
    return counts


async def commit(
    store: Store, held: Claim, number: int, signals_seen: int, change: Commit
) -> tuple[bool, list[Signal]]:
    """Whether the claim still holds afterwards, and the new signals. `number` counts from 1."""
    effects = change.effects
    if change.transition:
        effects = [*effects, _as_effect(change.transition)]
    owned, change.first_event_id, *signals = await store.call(
        "commit",
        held.key,
        held.fence,
        number,
        signals_seen,
        len(change.events),
        b"\n".join(change.events),
        b"\n".join(change.steps),
        change.progress,
        *[part for effect in effects for part in (str(len(effect)), *effect)],
    )
    return bool(owned), [decode(signal) for signal in signals]


async def sweep(store: Store) -> int:
    """Queues the runs whose lease or timer ran out. Returns how many runs wait for a worker."""
    return int(await store.call("sweep", store.settings.lease_ms))


async def report_crash(store: Store, held: Claim, *, alone: bool) -> None:
    """Queues a run whose cell died."""
    await store.call("crashed", held.key, held.fence, int(alone))


async def read_history(store: Store, held: Claim) -> History:
    return await read_log(store, held.key) if held.has_history else History()


async def read_log(store: Store, run_key: str) -> History:
    history = History()
    start = b"-"
    while entries := await store.execute(
        "XRANGE", f"{run_key}:log", start, "+", "COUNT", _ENTRIES_A_READ
    ):
        for _, (_, events, _, steps) in entries:
            history.events += events.splitlines()
            history.steps += steps.splitlines()
        start = b"(" + entries[-1][0]
    history.progress = await store.execute("HGET", run_key, "progress") or b""
    signals = await store.execute("LRANGE", f"{run_key}:signals", 0, -1)
    history.signals = [decode(signal) for signal in signals]
    return history


async def read_definition(store: Store, held: Claim) -> bytes:
    definitions = store.key(held.principal.tenant, "definitions")
    definition: bytes = await store.execute("HGET", definitions, held.definition)
    return definition


async def count_lapses(store: Store, tenant: str, run_id: str) -> int:
    """How many times the run's lease has run out."""
    return int(await store.execute("HGET", store.key(tenant, "run", run_id), "lapses") or 0)


def worker_channel(store: Store, worker: str) -> str:
    """Carries the key of each of this worker's runs that is sent a signal."""
    return f"{store.prefix}:worker:{worker}"


def _claim(
    key: bytes,
    fence: int,
    agent: bytes,
    definition: bytes,
    priority: bytes,
    start: bytes,
    signals: bytes | None,
    thread_id: bytes | None,
    turn_start: bytes | None,
    turn_inbox: bytes | None,
    strikes: bytes | None,
    crashes: bytes | None,
    kills: bytes | None,
) -> Claim:
    fields = decode(start)
    caller = fields.pop("principal")
    turn = None
    if thread_id and turn_start:
        turn = ThreadTurn(thread_id.decode(), int(turn_start), int(turn_inbox or 0))
    return Claim(
        key=key.decode(),
        fence=fence,
        run_id=key.rpartition(b":")[2].decode(),
        agent=agent.decode(),
        definition=definition.decode(),
        batch=priority == b"batch",
        principal=Principal(**{**caller, "scopes": tuple(caller["scopes"])}),
        has_history=fence > 1 or signals is not None or "retry_of" in fields,
        turn=turn,
        strikes=int(strikes or 0),
        crashes=int(crashes or 0),
        kills=int(kills or 0),
        **fields,
    )


def _as_effect(transition: Transition) -> Effect:
    if isinstance(transition, End):
        outcome = encode({"output": transition.output, "error": transition.error})
        return "finish", transition.status, outcome.decode()
    if isinstance(transition, Park):
        seconds = transition.wake_in_seconds
        wake_in_ms = "" if seconds is None else str(max(round(seconds * 1000), 0))
        waiting_on = encode(transition.waiting_on).decode()
        return "park", str(transition.signals_seen), wake_in_ms, waiting_on
    return ("release",) if transition.to_back else ("hand_over",)
