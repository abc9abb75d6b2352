"""How the fleet is doing. Reading it costs runs nothing, and does not slow with their number.

`read_fleet` and `samples` cover every tenant, so they are for the operator alone.
"""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import get_args

from pydantic import BaseModel, ConfigDict

from stepfleet.codec import encode
from stepfleet.ids import id_floor
from stepfleet.runs import Priority, Status
from stepfleet.store import checks, presence
from stepfleet.store.connection import Store
from stepfleet.store.entries import from_epoch_ms

SAMPLE_SECONDS = 10
HISTORY = timedelta(hours=1)
SPAN = timedelta(minutes=1)

_STATUSES: tuple[Status, ...] = get_args(Status)


class _Figures(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class FleetHealth(_Figures):
    time: datetime
    members: list[presence.Member]
    backlog: dict[Priority, int]
    """Runs that wait for a worker."""
    oldest_due_seconds: float
    """The longest that a run has been due: queued, or past its lease or timer."""
    open_jobs: int
    running_jobs: int
    job_backlog: dict[str, int]
    """By binding, the jobs that wait in the broker for a consumer."""
    webhook_delay_seconds: float
    """The longest that a delivery has been due."""
    memory_used_bytes: int
    memory_limit_bytes: int
    """Redis's `maxmemory`, or else its host's memory. 0 if it shows neither."""

    def count(self, service: str) -> int:
        return sum(member.service == service for member in self.members)


class Sample(_Figures):
    time: datetime
    workers: int
    backlog: int
    oldest_due_seconds: float
    memory_used_bytes: int


class Span(_Figures):
    time: datetime
    runs: dict[Status, int]
    """The runs that were submitted in the minute from `time`, by their status now."""


class TenantHealth(_Figures):
    name: str
    runs: dict[Status, int]
    """All that are stored."""
    oldest_due_seconds: float
    """The longest wait for a worker, among its 500 earliest queued runs."""
    history: list[Span]


async def read_fleet(store: Store) -> FleetHealth:
    work, members, (used, limit) = await asyncio.gather(
        store.call("health_fleet"), presence.members(store), checks.read_memory(store)
    )
    now, backlog, oldest_due_ms, bindings, open_jobs, running_jobs, webhook_delay_ms = work
    return FleetHealth(
        time=from_epoch_ms(now),
        members=sorted(members, key=lambda member: (member.service, member.host, member.pid)),
        backlog=dict(zip(get_args(Priority), backlog, strict=True)),
        oldest_due_seconds=oldest_due_ms / 1000,
        open_jobs=open_jobs,
        running_jobs=running_jobs,
        job_backlog={name.decode(): count for name, count in bindings},
        webhook_delay_seconds=webhook_delay_ms / 1000,
        memory_used_bytes=used,
        memory_limit_bytes=limit,
    )


async def read_tenant(store: Store, tenant: str) -> TenantHealth:
    end = datetime.now(UTC).replace(second=0, microsecond=0) + SPAN
    times = [end - HISTORY + SPAN * number for number in range(HISTORY // SPAN + 1)]
    bounds = [id_floor("run", time) for time in times]
    totals, spans, oldest_due_ms = await store.call(
        "health_tenant", store.key(tenant, "runs"), encode(_STATUSES), *bounds
    )
    return TenantHealth(
        name=tenant,
        runs=dict(zip(_STATUSES, totals, strict=True)),
        oldest_due_seconds=oldest_due_ms / 1000,
        history=[
            Span(time=time, runs=dict(zip(_STATUSES, counts, strict=True)))
            for time, counts in zip(times[:-1], spans, strict=True)
        ],
    )


async def take_sample(store: Store) -> None:
    fleet = await read_fleet(store)
    at_ms = int(fleet.time.timestamp() // SAMPLE_SECONDS) * SAMPLE_SECONDS * 1000
    sample = Sample(
        time=from_epoch_ms(at_ms),
        workers=fleet.count("worker"),
        backlog=sum(fleet.backlog.values()),
        oldest_due_seconds=fleet.oldest_due_seconds,
        memory_used_bytes=fleet.memory_used_bytes,
    )
    await store.call("health_sample", at_ms, encode(sample), HISTORY // timedelta(milliseconds=1))


async def samples(store: Store) -> list[Sample]:
    """The last hour's, oldest first. There is a gap wherever no cron was running."""
    since_ms = (datetime.now(UTC) - HISTORY).timestamp() * 1000
    stored = await store.execute("ZRANGEBYSCORE", f"{store.prefix}:health", int(since_ms), "+inf")
    return [Sample.model_validate_json(sample) for sample in stored]
