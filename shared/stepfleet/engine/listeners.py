"""Tells functions in this process about a run's events, once they are stored."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from fnmatch import fnmatchcase

from stepfleet.events import Event, Listener

DRAIN_SECONDS = 30
"""How long a run that has stopped waits for its listeners."""

Subscriptions = list[tuple[str, Listener]]
"""Patterns of event types, each with its listener. The list may change during a run."""

logger = logging.getLogger(__name__)


class Listeners:
    """They run in order and beside the run, so a slow or broken one cannot hold it up."""

    def __init__(self, invoke: Callable[[Listener, Event], Awaitable[object]]) -> None:
        self.by_path: dict[str, dict[int, Subscriptions]] = {}
        self._invoke = invoke
        self._due: deque[tuple[Listener, Event]] = deque()
        self._pump: asyncio.Task[None] | None = None

    def add(self, path: str, subscriptions: Subscriptions) -> None:
        """They hear of the events at `path` and under it."""
        self.by_path.setdefault(path, {})[id(subscriptions)] = subscriptions

    def tell(self, events: Iterable[Event]) -> None:
        for event in events:
            found, path = dict(self.by_path.get("", {})), event.path
            while path:
                found |= self.by_path.get(path, {})
                path = path.rpartition("/")[0]
            for subscriptions in found.values():
                for pattern, listener in tuple(subscriptions):
                    if fnmatchcase(event.type, pattern):
                        self._due.append((listener, event))
        if self._due and self._pump is None:
            self._pump = asyncio.create_task(self._call_all())

    async def drain(self) -> None:
        if pump := self._pump:
            await asyncio.wait([pump], timeout=DRAIN_SECONDS)
            self._due.clear()
            pump.cancel()

    async def _call_all(self) -> None:
        while self._due:
            listener, event = self._due.popleft()
            try:
                await self._invoke(listener, event)
            except Exception, SystemExit:
                logger.warning("A listener raised on %s.", event.type, exc_info=True)
        self._pump = None
