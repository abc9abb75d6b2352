"""Renews a worker's leases."""

import asyncio
import logging
import time
from collections.abc import Mapping

from stepfleet.service import LoopThread, every
from stepfleet.settings import Settings
from stepfleet.store import leases
from stepfleet.store.connection import Store
from stepfleet_workers.held_run import HeldRun
from stepfleet_workers.quarantine import SuspectRun

logger = logging.getLogger(__name__)


class LeaseKeeper:
    """Has its own thread, so that a tool which blocks the runs' loop costs no run its lease.

    If that loop stays blocked for `stall_seconds`, the worker is wedged and the leases lapse.
    """

    def __init__(
        self,
        settings: Settings,
        held: Mapping[str, HeldRun | SuspectRun],
        runs_loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._settings = settings
        self._held = held
        self._runs_loop = runs_loop
        self._unanswered_since: float | None = None
        self._task = asyncio.run_coroutine_threadsafe(self._keep(), LoopThread("leases").loop)

    def stop(self) -> None:
        self._task.cancel()

    async def _keep(self) -> None:
        async with Store(self._settings) as store:
            await every(self._settings.lease_seconds / 4, lambda: self._renew(store))

    async def _renew(self, store: Store) -> None:
        runs = list(self._held.values())
        if runs and not self._is_wedged():
            counts = await leases.renew(store, [run.claim for run in runs])
            self._runs_loop.call_soon_threadsafe(_report, runs, counts)

    def _is_wedged(self) -> bool:
        since = self._unanswered_since
        if since is None:
            self._unanswered_since = time.monotonic()
            self._runs_loop.call_soon_threadsafe(setattr, self, "_unanswered_since", None)
        elif time.monotonic() - since > self._settings.stall_seconds:
            logger.error("The event loop is blocked, most likely by an async tool. Leases lapse.")
            return True
        return False


def _report(runs: list[HeldRun | SuspectRun], counts: list[int | None]) -> None:
    for run, signals_sent in zip(runs, counts, strict=True):
        run.renewed(signals_sent)
