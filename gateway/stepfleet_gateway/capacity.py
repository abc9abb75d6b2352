"""Shares a gateway's room among its tenants."""

import asyncio
from collections import Counter

from stepfleet.errors import RefusedError

RETRY_SECONDS = 1
HELD_TO_FREE = 4
"""A tenant gets more while it holds less than this many times what is free. So one alone stops
at 80%, and however many flood, each leaves room for the next."""


class Share:
    def __init__(self, size: int, setting: str) -> None:
        self._free = size
        self._setting = setting
        self._held: Counter[str] = Counter()
        self._by_request: Counter[object] = Counter()

    def take(self, tenant: str, amount: int = 1) -> None:
        """Holds `amount` until the request has been answered, or raises 429 or 503."""
        if self._held[tenant] and self._held[tenant] >= HELD_TO_FREE * self._free:
            reason = f"This tenant has its whole share of the gateway's {self._setting}."
            raise RefusedError(429, "tenant_busy", reason, retry_after=RETRY_SECONDS)
        if amount > self._free:
            raise busy(self._setting)
        self._free -= amount
        self._held[tenant] += amount
        # The server gives each request a task, which lasts until the end of its stream.
        request = asyncio.current_task()
        assert request
        if request not in self._by_request:
            request.add_done_callback(lambda _: self._give_back(tenant, request))
        self._by_request[request] += amount

    def _give_back(self, tenant: str, request: object) -> None:
        amount = self._by_request.pop(request)
        self._free += amount
        self._held[tenant] -= amount
        if not self._held[tenant]:
            del self._held[tenant]


def busy(setting: str) -> RefusedError:
    reason = f"This gateway is at its {setting}. Try again, or add a gateway."
    return RefusedError(503, "gateway_busy", reason, retry_after=RETRY_SECONDS)
