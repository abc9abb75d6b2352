"""A provider's request rate and concurrency, shared by the whole fleet."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial

from stepfleet.engine.context import Context
from stepfleet.errors import StoreUnavailableError
from stepfleet.settings.models import Provider
from stepfleet.store import provider_limits
from stepfleet.store.connection import Store
from stepfleet.store.outages import despite_outages


class Limits:
    """Waiting changes no result, so it is no step: a resumed run just asks again."""

    def __init__(self, name: str, provider: Provider) -> None:
        self._name = name
        self._interval = 60 / provider.requests_per_minute if provider.requests_per_minute else 0
        self._slots = provider.max_concurrency or 0
        self._local_slots = asyncio.Semaphore(self._slots) if self._slots else nullcontext()
        self._local_next = 0.0

    def turn(self, ctx: Context) -> AbstractAsyncContextManager[None]:
        store = ctx.runtime.store
        return self._on_fleet(ctx, store) if store else self._in_script()

    @asynccontextmanager
    async def _in_script(self) -> AsyncIterator[None]:
        async with self._local_slots:
            start = max(self._local_next, time.monotonic())
            self._local_next = start + self._interval
            await asyncio.sleep(start - time.monotonic())
            yield

    @asynccontextmanager
    async def _on_fleet(self, ctx: Context, store: Store) -> AsyncIterator[None]:
        run = store.key(ctx.run.principal.tenant, "run", ctx.run.id)
        call = provider_limits.Call(self._name, f"{run} {ctx.idempotency_key}")
        ask = partial(provider_limits.ask, store, call, self._interval, self._slots)
        while True:
            await ctx.execution.pass_gate()
            admitted, seconds = await despite_outages(ask)
            if admitted:
                break
            await ctx.idle_until(time.time() + seconds, type="provider_limit", provider=self._name)
        async with self._holding(store, call) if self._slots else nullcontext():
            await asyncio.sleep(seconds)
            yield

    @asynccontextmanager
    async def _holding(self, store: Store, call: provider_limits.Call) -> AsyncIterator[None]:
        async def renew() -> None:
            while True:
                await asyncio.sleep(store.settings.lease_seconds / 3)
                await despite_outages(partial(provider_limits.hold, store, call))

        started, renewing = time.monotonic(), asyncio.create_task(renew())
        try:
            yield
        finally:
            renewing.cancel()
            with suppress(StoreUnavailableError):  # the slot then lapses, as after a crash
                await provider_limits.release(store, call, time.monotonic() - started)
