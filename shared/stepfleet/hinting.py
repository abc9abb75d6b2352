"""Joins the store to the broker."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from stepfleet.broker import Doorbell
from stepfleet.job_queues import JobQueues
from stepfleet.settings import Settings
from stepfleet.store.checks import wait_until_fit
from stepfleet.store.connection import Store


@asynccontextmanager
async def open_store(settings: Settings) -> AsyncIterator[tuple[Store, Doorbell]]:
    """A store that is fit for use, and that tells the broker whenever it queues a run or a job."""
    async with Store(settings) as store:
        _ = store.vault  # refuses to go on without a secret key
        await wait_until_fit(store)
        doorbell, job_queues = Doorbell(settings), JobQueues(store)
        store.on_hint["run"] = lambda _: doorbell.ring()
        store.on_hint["job"] = job_queues.send
        try:
            yield store, doorbell
        finally:
            await doorbell.aclose()
            await job_queues.aclose()
