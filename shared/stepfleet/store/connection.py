"""A process's handle on Redis."""

import asyncio
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

from redis.asyncio import ConnectionPool
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel
from redis.backoff import NoBackoff
from redis.exceptions import ResponseError

from stepfleet.sentinel_url import SentinelUrl
from stepfleet.settings import Settings
from stepfleet.store import library
from stepfleet.store.notices import Notices
from stepfleet.store.pipeline import Argument, Pipeline
from stepfleet.store.replicated import ReplicatedPipeline
from stepfleet.vault import Vault

_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "socket_timeout": None,  # the pipeline times whole batches
    "socket_connect_timeout": 2,
    "retry": Retry(NoBackoff(), 0),
}


class Store:
    """Belongs to one event loop. Holds two connections, however many tasks use it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.prefix = settings.key_prefix
        self._sentinel: Sentinel | None = None
        pipeline = Pipeline
        if watched := SentinelUrl.parse(settings.redis_url):
            self._sentinel = Sentinel(watched.sentinels, sentinel_kwargs=watched.sentinel_options)
            options = {"db": watched.db, **watched.login, **watched.tls, **_OPTIONS}
            pool = self._sentinel.master_for(watched.name, **options).connection_pool
            if settings.redis_durability == "strict":
                pipeline = ReplicatedPipeline
        else:
            pool = ConnectionPool.from_url(settings.redis_url, **_OPTIONS)
        self._pool = pool  # Sentinel's connections refer to it only weakly
        self._pipeline = pipeline(pool)
        self.notices = Notices(pool)
        self.on_hint: dict[str, Callable[[str], None]] = {}
        """By kind, whom to tell that a script made work ready. A sweep finds unheard work."""

    @cached_property
    def vault(self) -> Vault:
        return Vault(self.settings)

    def tenant_key(self, tenant: str) -> str:
        """What Lua calls `tenant`: the start of all its keys."""
        return f"{self.prefix}:t:{tenant}"

    def key(self, tenant: str, *parts: str) -> str:
        """Text from outside goes last, or through `digest`, so that it cannot name another key."""
        return f"{self.tenant_key(tenant)}:{':'.join(parts)}"

    def execute(self, *command: Argument) -> asyncio.Future[Any]:
        return self._pipeline.execute(*command)

    async def call(self, script: str, *args: Argument) -> Any:
        """Runs `lua/<script>.lua`."""
        command = ("FCALL", f"{library.NAME}_{script}", 1, self.prefix, *args)
        try:
            result, hints = await self._pipeline.execute(*command)
        except ResponseError as error:
            if "Function not found" not in str(error):
                raise
            await self.execute("FUNCTION", "LOAD", "REPLACE", library.SOURCE)
            result, hints = await self._pipeline.execute(*command)
        for kind, subject in hints:
            if listener := self.on_hint.get(kind.decode()):
                listener(subject.decode())
        return result

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.notices.aclose()
        await self._pipeline.aclose()
        if self._sentinel:
            await self._sentinel.aclose()
