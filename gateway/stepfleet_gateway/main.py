"""The gateway process."""

import asyncio
import logging
import socket
from contextlib import suppress
from functools import partial
from importlib.metadata import version

import uvicorn
import uvloop
from fastapi import FastAPI

from stepfleet.app import App
from stepfleet.errors import ConfigError, StoreUnavailableError
from stepfleet.project import load_app, open_project
from stepfleet.service import every, prepare_process
from stepfleet.settings import Settings
from stepfleet.store import presence
from stepfleet.store.outages import despite_outages
from stepfleet.telemetry import progress, spans
from stepfleet_gateway import connections, console, openapi, problems
from stepfleet_gateway.anonymous import HandOutTokens
from stepfleet_gateway.gateway import Gateway
from stepfleet_gateway.observing import CountRequests
from stepfleet_gateway.routes import (
    a2a,
    agents,
    approvals,
    artifacts,
    audit,
    chat,
    events,
    health,
    jobs,
    manifests,
    mcp,
    memories,
    metrics,
    openai,
    overview,
    requests,
    retries,
    runs,
    threads,
    webhooks,
)
from stepfleet_gateway.stopping import answering_when_cancelled

BACKLOG = 8192
PRESENCE_SECONDS = 10

logger = logging.getLogger(__name__)


def create_api(gateway: Gateway | None) -> FastAPI:
    """With no gateway, it is good only for its OpenAPI document."""
    api = FastAPI(
        title="Stepfleet",
        version=version("stepfleet"),
        responses=problems.RESPONSES,
        docs_url=None,
        redoc_url=None,
    )
    api.state.gateway = gateway
    if gateway and gateway.settings.anonymous:
        api.add_middleware(HandOutTokens)
    api.add_middleware(CountRequests)
    problems.install(api)
    openapi.install(api)
    for module in (
        runs,
        retries,
        requests,
        events,
        threads,
        chat,
        openai,
        a2a,
        jobs,
        artifacts,
        memories,
        approvals,
        audit,
        webhooks,
        agents,
        manifests,
        overview,
        mcp,
        health,
        metrics,
    ):
        api.include_router(module.router)
    console.install(api)
    return api


def serve(settings: Settings, host: str, port: int, fd: int | None = None) -> None:
    app = load_app(settings)
    prepare_process("gateway", settings)
    uvloop.run(_serve(settings, app, host, port, fd))


async def _serve(settings: Settings, app: App, host: str, port: int, fd: int | None) -> None:
    async with open_project(settings, app) as project, Gateway(project) as gateway:
        progress.watch_loop("requests")
        await despite_outages(project.catalog.log_faults)
        config = uvicorn.Config(
            answering_when_cancelled(create_api(gateway)),
            http=connections.limited_to(settings.gateway),
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=75,  # longer than load balancers keep theirs
            timeout_graceful_shutdown=5,
        )
        listener = _listen(host, port) if fd is None else _inherit(fd)
        logger.info("Gateway ready on %s port %d.", *listener.getsockname()[:2])
        await _Server(config, gateway).serve([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Cannot listen on {host} port {port}: {error}. Try --port.") from None


def _inherit(fd: int) -> socket.socket:
    try:
        listener = socket.socket(fileno=fd)
    except (OSError, ValueError) as error:
        raise ConfigError(f"--fd {fd} is not an open socket: {error}.") from None
    if listener.family not in (socket.AF_INET, socket.AF_INET6):
        raise ConfigError(f"--fd {fd} is not a TCP socket.")
    listener.set_inheritable(False)
    return listener


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, gateway: Gateway) -> None:
        super().__init__(config)
        self._gateway = gateway

    async def main_loop(self) -> None:
        """The fleet lists this gateway for as long as it takes requests."""
        announce = partial(presence.announce, self._gateway.store, presence.Member("gateway"))
        announcing = asyncio.create_task(every(2, partial(announce, PRESENCE_SECONDS)))
        try:
            await super().main_loop()
        finally:
            announcing.cancel()
        with suppress(StoreUnavailableError, TimeoutError):
            async with asyncio.timeout(1):
                await announce(0)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Waiting clients are answered now, so that they carry on at another gateway.
        asyncio.get_running_loop().call_soon(self._gateway.watch.close)
        await super().shutdown(sockets)
        await asyncio.to_thread(spans.stop)
