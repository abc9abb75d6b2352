"""Reading runs, and sending them signals."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate
from typing import Any

from stepfleet.codec import decode, encode
from stepfleet.errors import RefusedError
from stepfleet.events import Event
from stepfleet.identity import Principal
from stepfleet.ids import id_floor
from stepfleet.runs import Run, Status, UnknownOutcome
from stepfleet.store import indexes
from stepfleet.store.connection import Store
from stepfleet.store.entries import from_epoch_ms, read_events

_VIEW = (
    "owner",
    "about",
    "status",
    "progress",
    "outcome",
    "waiting_on",
    "started_at",
    "ended_at",
    "thread",
    "unknown_jobs",
    "approvals",
)
_ENTRIES_A_READ = 200
_EVENTS_A_READ = 1000
_OUTPUT_BYTES_A_PAGE = 4 << 20
MOST_COUNTED = 10_000


@dataclass(frozen=True, slots=True)
class RunFilter:
    agent: str | None = None
    status: Status | None = None
    created_after: datetime | None = None
    created_before: datetime | None = None
    thread_id: str | None = None


@dataclass(frozen=True, slots=True)
class EventBatch:
    events: list[Event]
    caught_up: bool
    """Whether the log had nothing more at the time."""


def run_key(store: Store, tenant: str, run_id: str) -> str:
    if ":" in run_id:
        raise _not_found(run_id)
    return store.key(tenant, "run", run_id)


async def get(store: Store, caller: Principal, run_id: str) -> Run:
    """Raises the same 404 for a run that does not exist and for one that is not the caller's."""
    key = run_key(store, caller.tenant, run_id)
    fields = await store.execute("HMGET", key, *_VIEW)
    if fields[0] is None or not caller.reaches(fields[0].decode()):
        raise _not_found(run_id)
    return await _view(store, key, fields)


async def read_at(store: Store, key: str) -> Run | None:
    """The run in this hash, whoever owns it."""
    fields = await store.execute("HMGET", key, *_VIEW)
    return await _view(store, key, fields) if any(fields) else None


async def search(
    store: Store, caller: Principal, wanted: RunFilter, cursor: str | None, limit: int
) -> tuple[list[Run], str | None]:
    """Newest first. A page may be short; the list ends when no cursor comes back."""
    among, times = _indexes(store, caller, wanted), (wanted.created_after, wanted.created_before)
    since, before = (id_floor("run", at) if at else None for at in times)
    ids, following = await indexes.search(store, among, cursor, limit, since=since, before=before)
    keys = [run_key(store, caller.tenant, run_id) for run_id in ids]
    sizes = [await size for size in [store.execute("HSTRLEN", key, "outcome") for key in keys]]
    if (fitting := bisect(list(accumulate(sizes)), _OUTPUT_BYTES_A_PAGE) or 1) < len(keys):
        keys, following = keys[:fitting], ids[fitting - 1]
    reads = {key: store.execute("HMGET", key, *_VIEW) for key in keys}
    rows = {key: await read for key, read in reads.items()}
    return [await _view(store, key, row) for key, row in rows.items() if row[0]], following


async def count(store: Store, caller: Principal, wanted: RunFilter) -> int:
    """Up to `MOST_COUNTED`, whenever they were created."""
    keys = _indexes(store, caller, wanted)
    return int(await store.execute("ZINTERCARD", len(keys), *keys, "LIMIT", MOST_COUNTED))


async def count_events(store: Store, tenant: str, run_id: str) -> int:
    return int(await store.execute("HGET", run_key(store, tenant, run_id), "events") or 0)


async def events_after(
    store: Store, tenant: str, run_id: str, after: int, most: int = _EVENTS_A_READ
) -> EventBatch:
    """The next events, if there are any. The caller checks who may read them."""
    log, until = run_key(store, tenant, run_id) + ":log", after + most
    # An entry goes by its last event, so the first that lies beyond may have some of these too.
    reads = (
        store.execute("XRANGE", log, after + 1, until, "COUNT", _ENTRIES_A_READ),
        store.execute("XRANGE", log, until + 1, "+", "COUNT", 1),
    )
    within, beyond = [await read for read in reads]
    lines: list[bytes] = []
    for entry_id, fields in within + beyond:
        found = fields[1].splitlines()
        already_read = after + len(lines) - (int(entry_id.partition(b"-")[0]) - len(found))
        if already_read >= 0:  # or there are entries between the two reads
            lines += found[already_read:]
    events = read_events(run_id, after + 1, lines[:most])
    return EventBatch(events, caught_up=len(within) < _ENTRIES_A_READ and not beyond)


async def signal(store: Store, tenant: str, run_id: str, name: str, value: Any = None) -> bool:
    """False if the run has ended. Of signals with one name, the run sees the first."""
    return bool(await store.call("signal", run_key(store, tenant, run_id), encode((name, value))))


async def cancel(store: Store, tenant: str, run_id: str) -> bool:
    """Stores the cancel, unless the run has ended. True if a worker has ever had the run."""
    return bool(await store.call("cancel", run_key(store, tenant, run_id)))


def _indexes(store: Store, caller: Principal, wanted: RunFilter) -> list[str]:
    facets = {
        "owner": caller.only_owner,
        "agent": wanted.agent,
        "status": wanted.status,
        "thread": wanted.thread_id,
    }
    return indexes.chosen(store.key(caller.tenant, "runs"), facets)


async def _view(store: Store, key: str, fields: Sequence[Any]) -> Run:
    _, about, status, progress, outcome, waiting_on, started_at, ended_at, *rest = fields
    thread_id, jobs, has_approvals = rest
    approvals = has_approvals and await store.execute("GET", f"{key}:approvals")
    run = Run.model_validate(
        {
            **decode(about),
            **decode(progress or b"{}"),
            **decode(outcome or b"{}"),
            "thread_id": thread_id,
            "status": status.decode(),
            "waiting_on": decode(waiting_on or b"[]"),
            "approvals": list(map(decode, (approvals or b"").splitlines())),
            "started_at": started_at and from_epoch_ms(started_at),
            "ended_at": ended_at and from_epoch_ms(ended_at),
        }
    )
    if jobs:  # a job may end when no worker is there to hear of it
        calls = [*run.unknown_outcomes, *map(UnknownOutcome.model_validate_json, jobs.splitlines())]
        run.unknown_outcomes = list({call.path: call for call in calls}.values())
    return run


def _not_found(run_id: str) -> RefusedError:
    return RefusedError(404, "run_not_found", f"There is no run {run_id[:64]!r} for this caller.")
