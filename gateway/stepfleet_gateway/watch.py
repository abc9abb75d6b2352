"""Lets requests wait for a run. They are woken by Redis, through one shared connection."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from stepfleet.errors import StoreUnavailableError
from stepfleet.events import LAST_EVENTS, Event
from stepfleet.identity import Principal
from stepfleet.runs import Run
from stepfleet.store import runs
from stepfleet.store.connection import Store

HEARTBEAT_SECONDS = 15
OUTAGE_RETRY_SECONDS = 0.5


class Watch:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: dict[str, set[asyncio.Event]] = {}
        self.closed = False

    def listening(self) -> AbstractContextManager[None]:
        return self._store.notices.listen(f"{self._store.prefix}:ended", self._wake)

    def close(self) -> None:
        self.closed = True
        self._wake(None)

    async def until_ended(self, caller: Principal, run: Run, seconds: float) -> Run:
        """The run once it has ended, or as it was last seen. An outage is waited out."""
        if run.ended or not seconds:
            return run
        deadline = asyncio.get_running_loop().time() + seconds
        with self._alarm(runs.run_key(self._store, caller.tenant, run.id)) as woken:
            timer = asyncio.get_running_loop().call_later(seconds, woken.set)
            try:
                while True:
                    woken.clear()
                    left = deadline - asyncio.get_running_loop().time()
                    try:
                        run = await runs.get(self._store, caller, run.id)
                    except StoreUnavailableError:
                        asyncio.get_running_loop().call_later(OUTAGE_RETRY_SECONDS, woken.set)
                    if run.ended or self.closed or left <= 0.002:  # timers round to the ms
                        return run
                    await woken.wait()
            finally:
                timer.cancel()

    async def follow(
        self, tenant: str, run_id: str, after: int, heartbeat_seconds: float = HEARTBEAT_SECONDS
    ) -> AsyncGenerator[list[Event]]:
        """The run's events in batches, up to its last. An empty batch is a heartbeat.

        It stops early if the gateway shuts down. The caller checks who may read the run.
        """
        key = runs.run_key(self._store, tenant, run_id)
        with self._alarm(key) as woken, self._store.notices.listen(key, lambda _: woken.set()):
            while not self.closed:
                woken.clear()
                try:
                    page = await runs.events_after(self._store, tenant, run_id, after)
                except StoreUnavailableError:
                    await asyncio.sleep(OUTAGE_RETRY_SECONDS)
                    yield []
                    continue
                if page.events:
                    after = page.events[-1].id
                    yield page.events
                    if page.events[-1].type in LAST_EVENTS:
                        return
                if page.caught_up:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(heartbeat_seconds):
                            await woken.wait()
                    if not woken.is_set():
                        yield []

    @contextmanager
    def _alarm(self, key: str) -> Iterator[asyncio.Event]:
        woken = asyncio.Event()
        self._waiting.setdefault(key, set()).add(woken)
        try:
            yield woken
        finally:
            self._waiting[key].discard(woken)
            if not self._waiting[key]:
                del self._waiting[key]

    def _wake(self, key: str | None) -> None:
        for alarms in self._waiting.values() if key is None else [self._waiting.get(key, ())]:
            for woken in alarms:
                woken.set()
