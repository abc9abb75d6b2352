"""The doctor's checks of the project and its fleet."""

import asyncio
from collections.abc import Iterator

from redis.exceptions import ResponseError

from stepfleet.app import App
from stepfleet.client import Client
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import ConfigError, RefusedError, StepfleetError, StoreUnavailableError
from stepfleet.project import load_app
from stepfleet.settings import Settings
from stepfleet.store import checks, health
from stepfleet.store.connection import Store
from stepfleet_cli import project
from stepfleet_cli.doctor import Finding
from stepfleet_cli.doctor_agents import PROBE_SECONDS, check_agents
from stepfleet_cli.terminal import fault_in_app

LATE_SECONDS = 30
MIB = 1 << 20


async def examine(tenant: str) -> list[Finding]:
    try:
        settings = project.settings()
    except ConfigError as error:
        return [Finding("settings", "fail", error.message, "Correct that, and run this again.")]
    app, about_app = _load(settings)
    async with Store(settings) as store:
        about_gateway, (fleet, about_redis) = await asyncio.gather(
            _gateway(settings), _redis(store)
        )
        findings = [about_app, *about_redis, about_gateway]
        if fleet:
            findings += _services(fleet, app)
        if app:
            async with Runtime(settings, store if fleet else None, app.models) as runtime:
                findings += await check_agents(app, runtime, tenant)
    return findings


def _load(settings: Settings) -> tuple[App | None, Finding]:
    try:
        app = load_app(settings)
    except Exception as error:
        fault = error.message if isinstance(error, StepfleetError) else fault_in_app(error)
        return None, Finding("app", "fail", fault, "Correct that. Until then no service starts.")
    return app, Finding("app", "ok", "The settings are valid, and the app loads.")


async def _redis(store: Store) -> tuple[health.FleetHealth | None, list[Finding]]:
    findings = []
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            findings.append(await _fitness(store))
            fleet = await health.read_fleet(store)
            capped = int((await checks.read_info(store, "memory")).get("maxmemory", 0))
    except (StoreUnavailableError, ResponseError, TimeoutError) as error:
        if findings and findings[0].status == "fail":  # such as a Redis too old for our scripts
            return None, findings
        fix = "Start `stepfleet dev`, or set redis_url."
        return None, [Finding("redis", "fail", str(error) or "Redis does not answer.", fix)]
    used, limit = fleet.memory_used_bytes, fleet.memory_limit_bytes
    detail = f"{used / MIB:,.0f} of {limit / MIB:,.0f} MiB used."
    if 0 < checks.FULL_SHARE * limit <= used:
        fix = "Raise `maxmemory`, or lower run_retention_days."
        findings.append(Finding("redis memory", "fail", f"{detail} New runs are refused.", fix))
    elif not capped:
        fix = "Set `maxmemory` in Redis, below the memory that its host can spare."
        findings.append(Finding("redis memory", "warn", "It has no `maxmemory`.", fix))
    else:
        findings.append(Finding("redis memory", "ok", detail))
    return fleet, findings


async def _fitness(store: Store) -> Finding:
    try:
        await checks.require_fit(store)
    except ConfigError as error:
        detail, _, fix = error.message.partition(". ")
        return Finding("redis", "fail", f"{detail}.", fix)
    if fault := await checks.durability_fault(store):
        fix = "Set `appendonly yes` and `appendfsync always` in Redis."
        return Finding("redis", "warn", f"{fault}, so it may lose accepted runs.", fix)
    return Finding("redis", "ok", "It writes every commit to disk, and evicts nothing.")


async def _gateway(settings: Settings) -> Finding:
    start = "Start `stepfleet dev` or `stepfleet gateway`, or set STEPFLEET_URL."
    key = "Set STEPFLEET_API_KEY to a key from `stepfleet keys create`."
    try:
        client = Client(api_key=None if settings.api_key else "none", retry_seconds=0)
        async with client, asyncio.timeout(PROBE_SECONDS):
            await client.request("GET", "/ready")
            await client.request("GET", "/runs?limit=1")
    except ConfigError as error:
        return Finding("gateway", "fail", error.message, key)
    except RefusedError as error:
        if error.status == 401 and settings.api_key:
            return Finding("gateway", "fail", f"{settings.url} refuses the API key.", key)
        if error.status == 401:
            return Finding("gateway", "warn", f"{settings.url} answers. There is no API key.", key)
        if error.status != 403:
            fix = "Check the gateway's redis_url." if error.code == "store_unavailable" else start
            return Finding("gateway", "fail", f"{settings.url} answered {error.status}.", fix)
    except StepfleetError, TimeoutError:
        return Finding("gateway", "fail", f"Nothing answers at {settings.url}.", start)
    return Finding("gateway", "ok", f"{settings.url} answers, and takes the API key.")


def _services(fleet: health.FleetHealth, app: App | None) -> Iterator[Finding]:
    needed = {
        "worker": "so no run advances",
        "cron": "so nothing expires and no old run is removed",
    }
    if app and app.consumers:
        needed["consumer"] = f"so the jobs of {', '.join(app.consumers)} wait"
    for service, effect in needed.items():
        if count := fleet.count(service):
            yield Finding(service, "ok", f"{count} live.")
        else:
            fix = f"Start `stepfleet {service}`."
            yield Finding(service, "fail", f"None is live, {effect}.", fix)
    if fleet.oldest_due_seconds > LATE_SECONDS and fleet.count("worker"):
        queued, seconds = sum(fleet.backlog.values()), fleet.oldest_due_seconds
        detail = f"{queued} runs wait for a worker, the oldest for {seconds:.0f} s."
        yield Finding("backlog", "warn", detail, "Add workers, or raise worker_slots.")
