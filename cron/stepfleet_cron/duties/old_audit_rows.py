"""Audit rows have a retention of their own, and outlive a run that is erased."""

from datetime import timedelta

from stepfleet.engine.runtime import Runtime
from stepfleet.store import audit
from stepfleet.store.connection import Store


async def delete(store: Store, runtime: Runtime) -> None:
    await audit.trim(store, timedelta(days=store.settings.audit_retention_days))
