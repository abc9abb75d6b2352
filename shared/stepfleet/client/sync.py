"""The client for code with no `await`. It only forwards to `Client`."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import wraps
from typing import Concatenate, Self

from stepfleet.client import Client
from stepfleet.events import Event


def _blocking[**P, T](
    method: Callable[Concatenate[Client, P], Awaitable[T]],
) -> Callable[Concatenate[SyncClient, P], T]:
    @wraps(method)
    def call(self: SyncClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._wait_for(lambda: method(self._client, *args, **kwargs))

    return call


def _iterating[**P, T](
    method: Callable[Concatenate[Client, P], AsyncGenerator[T]],
) -> Callable[Concatenate[SyncClient, P], Generator[T]]:
    @wraps(method)
    def iterate(self: SyncClient, /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        # If it is left early, the loop closes `items` once it is collected.
        items = method(self._client, *args, **kwargs)
        try:
            while True:
                yield self._wait_for(items.__anext__)
        except StopAsyncIteration:
            return

    return iterate


class SyncClient:
    """Its loop has a thread of its own, so threads can share it and a notebook can use it."""

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, retry_seconds: float = 60
    ) -> None:
        self._client = Client(url, api_key, retry_seconds=retry_seconds)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="stepfleet-client", daemon=True)
        self._thread.start()

    submit = _blocking(Client.submit)
    run = _blocking(Client.run)
    get = _blocking(Client.get)
    wait = _blocking(Client.wait)
    _event_batches = _iterating(Client._event_batches)
    runs = _iterating(Client.runs)
    cancel = _blocking(Client.cancel)
    retry = _blocking(Client.retry)
    approvals = _iterating(Client.approvals)
    decide = _blocking(Client.decide)
    thread = _blocking(Client.thread)
    delete_thread = _blocking(Client.delete_thread)
    request = _blocking(Client.request)
    items = _iterating(Client.items)

    def stream(self, run_id: str, after: int = 0) -> Generator[Event]:
        """Every event once, to the last, across dropped connections and restarts."""
        # Crossing to the loop's thread costs ten times as much as reading an event.
        for batch in self._event_batches(run_id, after):
            yield from batch

    def close(self) -> None:
        """Calls that other threads have under way are cancelled."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()
            for task in asyncio.all_tasks(self._loop):
                task.cancel()
            runner.run(self._client.aclose())

    def _wait_for[T](self, start: Callable[[], Awaitable[T]]) -> T:
        async def work() -> T:
            return await start()

        if self._loop.is_closed():
            raise RuntimeError("This client is closed.")
        future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C
