"""Whether this Redis can keep the promise."""

import asyncio
import logging

from redis.exceptions import ResponseError

from stepfleet.errors import ConfigError, StoreUnavailableError
from stepfleet.store.connection import Store

FORMAT_VERSION = 1
FULL_SHARE = 0.9

logger = logging.getLogger(__name__)


async def wait_until_fit(store: Store) -> None:
    """Waits for Redis to answer, then raises `ConfigError` if it is unfit."""
    reported = None
    while True:
        try:
            return await require_fit(store)
        except StoreUnavailableError as error:
            if error.message != reported:
                logger.warning("Waiting for the server at redis_url. %s", reported := error.message)
            await asyncio.sleep(0.2)


async def require_fit(store: Store) -> None:
    info = await read_info(store)
    if int(info["redis_version"].split(".")[0]) < 7:
        raise ConfigError(f"Redis {info['redis_version']} is too old. Use Redis 7+ or Valkey.")
    if info.get("maxmemory_policy", "noeviction") != "noeviction":
        raise ConfigError(
            f"Redis evicts keys ({info['maxmemory_policy']}), which would drop runs silently. "
            "Set `maxmemory-policy noeviction`."
        )
    if store.settings.redis_durability == "strict" and (fault := await durability_fault(store)):
        raise ConfigError(
            f"{fault}, so it may lose accepted runs. Set `appendonly yes` and `appendfsync always` "
            'in Redis, or accept the risk with `redis_durability = "relaxed"`.'
        )
    found = int(await store.call("open", FORMAT_VERSION))
    if found != FORMAT_VERSION:
        raise ConfigError(
            f"This store has format {found}, and this release reads format {FORMAT_VERSION}. "
            "Upgrade Stepfleet."
        )


async def is_nearly_full(store: Store) -> bool:
    """The last tenth of Redis's memory is kept for the runs that were already accepted."""
    used, limit = await read_memory(store)
    return 0 < FULL_SHARE * limit <= used


async def read_memory(store: Store) -> tuple[int, int]:
    """The bytes that Redis uses, and those that it may use."""
    info = await read_info(store, "memory")
    limit = int(info.get("maxmemory", 0)) or int(info.get("total_system_memory", 0))
    return int(info["used_memory"]), limit


async def read_info(store: Store, *sections: str) -> dict[str, str]:
    lines = (await store.execute("INFO", *sections)).decode().splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


async def durability_fault(store: Store) -> str | None:
    for name, wanted in (("appendonly", b"yes"), ("appendfsync", b"always")):
        try:
            _, value = await store.execute("CONFIG", "GET", name)
        except ResponseError, ValueError:
            return "Redis does not show its persistence settings"
        if value != wanted:
            return f"Redis has `{name} {value.decode()}`"
    return None
