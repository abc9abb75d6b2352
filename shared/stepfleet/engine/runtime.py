"""What the runs of one process share."""

import asyncio
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from contextvars import copy_context
from functools import cached_property, partial
from importlib import import_module
from inspect import isawaitable, iscoroutinefunction
from typing import TYPE_CHECKING, Any, Self, cast

# These load when first used, so that importing the library stays quick.
if TYPE_CHECKING:
    from stepfleet.outbound import Outbound
    from stepfleet.settings import Settings
    from stepfleet.store.connection import Store


MAX_THREADS = 10_000
"""Threads start only as needed. A small pool would let slow tools hold up other runs."""


class Runtime:
    def __init__(
        self,
        settings: Settings | None = None,
        store: Store | None = None,
        models: Mapping[str, Any] | None = None,
    ) -> None:
        self._settings = settings
        self._shared: dict[Hashable, Any] = {}
        self.store = store
        """None in a script."""
        self.models = models or {}
        """Model objects that the app has named."""
        self.cleanup = AsyncExitStack()

    @cached_property
    def settings(self) -> Settings:
        from stepfleet.settings import load_settings

        return self._settings or load_settings()

    @cached_property
    def outbound(self) -> Outbound:
        """For addresses from the operator's settings."""
        from stepfleet.outbound import Outbound

        outbound = Outbound()
        self.cleanup.push_async_callback(outbound.aclose)
        return outbound

    @cached_property
    def guarded(self) -> Outbound:
        """For addresses from a manifest, a request or a model. May raise `BlockedAddressError`."""
        from stepfleet.outbound import Outbound

        guarded = Outbound(self.settings.outbound.guard)
        self.cleanup.push_async_callback(guarded.aclose)
        return guarded

    @cached_property
    def threads(self) -> ThreadPoolExecutor:
        """For users' sync functions. The loop's own pool stays free for name look-ups."""
        threads = ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="stepfleet")
        self.cleanup.callback(threads.shutdown, wait=False)
        return threads

    async def invoke(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if iscoroutinefunction(function):
            return await function(*args, **kwargs)
        call = partial(copy_context().run, _in_thread, partial(function, *args, **kwargs))
        result = await asyncio.get_running_loop().run_in_executor(self.threads, call)
        return await result if isawaitable(result) else result

    async def load(self, module: str) -> Any:
        """Imports a module that takes a while, during which other runs go on."""
        start = partial(asyncio.get_running_loop().run_in_executor, None, import_module, module)
        return await asyncio.shield(self.shared((import_module, module), start))

    def shared[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """One object for each key, for the life of the process."""
        if key not in self._shared:
            self._shared[key] = make()
        return cast(T, self._shared[key])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.cleanup.aclose()


def _in_thread(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except StopIteration as error:  # an asyncio future cannot carry it, and would never finish
        raise RuntimeError("the function raised StopIteration") from error
