"""Keeps a worker's slots filled."""

import asyncio
import logging
import math
import time
from contextlib import ExitStack, suppress

from stepfleet.broker import RUNS_A_HINT
from stepfleet.errors import StoreUnavailableError
from stepfleet.project import Project
from stepfleet.service import every
from stepfleet.store import leases, presence
from stepfleet.telemetry import metrics, progress
from stepfleet_workers.held_run import HeldRun, Runners
from stepfleet_workers.lease_keeper import LeaseKeeper
from stepfleet_workers.quarantine import Quarantine, SuspectRun, is_suspect

SWEEP_SECONDS = 0.5
BATCH_SHARE = 0.9
"""Batch runs leave the other slots free, so that an interactive run starts at once."""

logger = logging.getLogger(__name__)


class Worker:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._store = project.store
        self._slots = project.settings.worker_slots
        self._member = presence.Member("worker")
        self._runners = Runners(project)
        self._quarantine = Quarantine(project.store)
        self._held: dict[str, HeldRun | SuspectRun] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._batch_runs = 0
        self._claiming = asyncio.Lock()
        self._has_room = asyncio.Event()
        self._announced_at = -math.inf
        self._backlog = False
        self._refill = asyncio.Event()
        self._drained: asyncio.Task[None] | None = None
        self._running = ExitStack()
        metrics.slots("used").set_function(lambda: len(self._tasks))
        metrics.slots("free").set_function(lambda: self._slots - len(self._tasks))

    async def start(self) -> None:
        settings, store = self._project.settings, self._store
        channel = leases.worker_channel(store, self._member.id)
        self._running.enter_context(store.notices.listen(channel, self._on_signal))
        keeper = LeaseKeeper(settings, self._held, asyncio.get_running_loop())
        self._running.callback(keeper.stop)
        for duty in (
            every(min(SWEEP_SECONDS, settings.lease_seconds / 4), self._sweep),
            every(SWEEP_SECONDS, self._refill_when_asked),
        ):
            self._running.callback(asyncio.create_task(duty).cancel)

    async def take_hint(self, ready_runs: int) -> None:
        """Returns only when there is room, so that a full worker takes no further hints."""
        with suppress(StoreUnavailableError):
            left = ready_runs - await self._claim(ready_runs)
            if left and self._is_full:
                self._project.doorbell.ring(left)
            elif not left and ready_runs == RUNS_A_HINT:  # a burst, which need not wait for hints
                self._refill.set()
        while self._is_full and not self._drained:
            self._has_room.clear()
            await self._has_room.wait()

    def begin_draining(self) -> None:
        self._drained = self._drained or asyncio.create_task(self._drain())
        self._has_room.set()

    async def drain(self) -> None:
        self.begin_draining()
        assert self._drained
        await self._drained

    @property
    def _is_full(self) -> bool:
        return len(self._tasks) >= self._slots or self._drained is not None

    async def _claim(self, most: int) -> int:
        async with self._claiming:
            if self._is_full:
                return 0
            most = min(most, self._slots - len(self._tasks))
            most_batch = max(math.floor(self._slots * BATCH_SHARE), 1) - self._batch_runs
            claims = await leases.claim(self._store, self._member.id, most, most_batch)
            for claim in claims:
                self._hold(claim)
            return len(claims)

    def _hold(self, claim: leases.Claim) -> None:
        if earlier := self._held.get(claim.key):
            earlier.disown()
        run = self._held[claim.key] = (
            SuspectRun(claim, self._quarantine)
            if is_suspect(claim)
            else HeldRun(claim, self._project, self._runners)
        )
        self._batch_runs += claim.batch

        def let_go(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            self._batch_runs -= claim.batch
            if self._held.get(claim.key) is run:
                del self._held[claim.key]
            self._has_room.set()
            if self._backlog:
                self._refill.set()

        self._tasks.add(task := asyncio.create_task(run.advance()))
        task.add_done_callback(let_go)

    async def _refill_when_asked(self) -> None:
        while await self._refill.wait():
            self._refill.clear()
            with suppress(StoreUnavailableError):
                while await self._claim(RUNS_A_HINT) == RUNS_A_HINT:
                    pass

    async def _sweep(self) -> None:
        """Finds the runs whose hint was lost or whose worker died."""
        waiting = await leases.sweep(self._store)
        progress.completed("sweep", self._project.settings.lease_seconds)
        self._backlog = waiting > 0
        if waiting:
            self._refill.set()
        if waiting and self._is_full:
            started_before = time.monotonic() - self._project.settings.slice_seconds
            for run in list(self._held.values())[:waiting]:
                if run.claimed_at < started_before:
                    run.give_way(to_back=True)
        await self._announce()

    async def _announce(self) -> None:
        """Follows a sweep, so that a worker which cannot look for runs does not count as alive."""
        lease_seconds = self._project.settings.lease_seconds
        if time.monotonic() - self._announced_at > lease_seconds / 4:
            await presence.announce(self._store, self._member, lease_seconds)
            self._announced_at = time.monotonic()

    def _on_signal(self, key: str | None) -> None:
        # A missed notice is made up for at the next renewal.
        if key and (run := self._held.get(key)):
            run.fetch_signals()

    async def _drain(self) -> None:
        async with self._claiming:
            logger.info("Draining %d runs.", len(self._held))
            for run in self._held.values():
                run.give_way()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=self._project.settings.drain_seconds)
        for run in self._held.values():
            run.abandon()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=2)
        self._running.close()
        with suppress(StoreUnavailableError):
            await presence.announce(self._store, self._member, 0)
