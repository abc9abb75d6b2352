"""How commands reach the project in the current folder."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepfleet.client import Client
    from stepfleet.settings import Settings
    from stepfleet.store.connection import Store


def settings() -> Settings:
    """Also puts `.env` into the environment, where the app's own code looks for it."""
    from stepfleet.settings import load_settings

    loaded = load_settings()
    os.environ.update(loaded.environment)
    return loaded


def with_store[T](work: Callable[[Store], Awaitable[T]]) -> T:
    from stepfleet.errors import StoreUnavailableError
    from stepfleet.store.connection import Store

    async def open_and_work() -> T:
        async with Store(settings()) as store:
            try:
                return await work(store)
            except StoreUnavailableError as error:
                fix = "Start `stepfleet dev`, or set redis_url."
                raise StoreUnavailableError(f"{error.message.rstrip('.')}. {fix}") from None

    return asyncio.run(open_and_work())


def with_client[T](work: Callable[[Client], Awaitable[T]]) -> T:
    from stepfleet.client import Client

    async def open_and_work() -> T:
        async with Client() as client:
            return await work(client)

    return asyncio.run(open_and_work())


def request(method: str, path: str, body: Any = None) -> Any:
    return with_client(lambda client: client.request(method, path, body))


def items(path: str, query: Mapping[str, Any] | None = None, limit: int | None = None) -> list[Any]:
    async def read(client: Client) -> list[Any]:
        return [item async for item in client.items(path, query, limit)]

    return with_client(read)
