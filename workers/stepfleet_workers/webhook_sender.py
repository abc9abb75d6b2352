"""Delivers webhooks. It has its own loop and connections, and takes none of the runs' slots."""

import asyncio
import logging
from contextlib import AsyncExitStack, suppress

from stepfleet.engine.runtime import Runtime
from stepfleet.errors import StoreUnavailableError
from stepfleet.service import every
from stepfleet.settings import Settings
from stepfleet.store import delivery_leases
from stepfleet.store.connection import Store
from stepfleet.store.delivery_leases import Lease
from stepfleet.store.outages import despite_outages
from stepfleet.telemetry import logs, metrics
from stepfleet.webhooks.attempts import attempt

MAX_IN_FLIGHT = 2048
MOST_A_CLAIM = 64
LOOK_SECONDS = 1
"""Makes up for a missed notice."""
DRAIN_SECONDS = 5

logger = logging.getLogger(__name__)


class WebhookSender:
    def __init__(self, settings: Settings) -> None:
        self._store = Store(settings)
        self._runtime = Runtime(settings, self._store)
        self._sending: dict[Lease, asyncio.Task[None]] = {}
        self._look = asyncio.Event()
        self._running = AsyncExitStack()

    async def start(self) -> None:
        store, running = self._store, self._running
        await running.enter_async_context(store)
        await running.enter_async_context(self._runtime)
        channel = delivery_leases.due_channel(store)
        running.enter_context(store.notices.listen(channel, lambda _: self._look.set()))
        renewing = asyncio.create_task(every(store.settings.lease_seconds / 4, self._renew))
        running.callback(renewing.cancel)
        running.push_async_callback(self._drain)
        running.callback(asyncio.create_task(every(LOOK_SECONDS, self._keep_claiming)).cancel)

    async def stop(self) -> None:
        await self._running.aclose()

    async def _keep_claiming(self) -> None:
        while True:
            self._look.clear()
            wait = None
            if room := min(MAX_IN_FLIGHT - len(self._sending), MOST_A_CLAIM):
                leases, wait = await delivery_leases.claim(self._store, room)
                for lease in leases:
                    self._sending[lease] = asyncio.create_task(self._deliver(lease))
            seconds = LOOK_SECONDS if wait is None else min(wait, LOOK_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._look.wait()

    async def _deliver(self, lease: Lease) -> None:
        try:
            if parcel := await delivery_leases.read(self._store, lease):
                logs.about(run_id=parcel.run_id, delivery_id=parcel.id)
                made, status, wait = await attempt(self._store, self._runtime, parcel)
                await despite_outages(
                    lambda: delivery_leases.settle(self._store, lease, made, status, wait)
                )
                metrics.deliveries(status).inc()
                if status == "dead":
                    logger.warning("Gave up on webhook %s of %s.", parcel.id, parcel.run_id)
        except StoreUnavailableError:
            pass  # nothing was sent; the lease lapses
        except Exception:
            logger.exception("A webhook's attempt failed, and will be made again.")
        finally:
            del self._sending[lease]
            self._look.set()

    async def _renew(self) -> None:
        await delivery_leases.renew(self._store, self._sending)

    async def _drain(self) -> None:
        if tasks := list(self._sending.values()):
            await asyncio.wait(tasks, timeout=DRAIN_SECONDS)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
