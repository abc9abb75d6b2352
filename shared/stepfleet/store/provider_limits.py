"""Turns at a model provider. The keys are listed in `lua/lib/providers.lua`."""

from typing import NamedTuple

from stepfleet.store.connection import Store


class Call(NamedTuple):
    provider: str
    caller: str
    """The run's key, a space, and what tells this call from the run's others."""


async def ask(store: Store, call: Call, interval_seconds: float, slots: int) -> tuple[bool, float]:
    """Whether the call may start, and in how many seconds: to start, or else to ask again."""
    admitted, wait_ms = await store.call(
        "provider_ask", *call, str(interval_seconds * 1000), slots, store.settings.lease_ms
    )
    return bool(admitted), wait_ms / 1000


async def hold(store: Store, call: Call) -> None:
    await store.call("provider_hold", *call, store.settings.lease_ms)


async def release(store: Store, call: Call, took_seconds: float) -> None:
    await store.call("provider_release", *call, round(took_seconds * 1000))
