"""Denies the calls that nobody approved in time."""

from stepfleet.engine.runtime import Runtime
from stepfleet.store import approvals
from stepfleet.store.connection import Store


async def expire(store: Store, runtime: Runtime) -> None:
    await approvals.expire_overdue(store)
