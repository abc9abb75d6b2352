"""The consumer process. It needs the broker and the gateway, and holds no secret key."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import uvloop

from stepfleet.engine.runtime import Runtime
from stepfleet.errors import ConfigError, StoreUnavailableError, suggest
from stepfleet.jobs import Consumer
from stepfleet.project import load_app
from stepfleet.service import every, prepare_process
from stepfleet.settings import Settings
from stepfleet.store import presence
from stepfleet.store.connection import Store
from stepfleet.telemetry import progress, spans
from stepfleet_consumers.handlers import Handlers
from stepfleet_consumers.held_job import HeldJob
from stepfleet_consumers.intake import Intake

PRESENCE_SECONDS = 10

logger = logging.getLogger(__name__)


def serve(settings: Settings, bindings: Sequence[str]) -> None:
    known = load_app(settings).consumers
    for binding in bindings:
        if binding not in known:
            raise ConfigError(f"The app has no consumer {binding!r}. {suggest(binding, known)}")
    progress.expect("announcement")
    prepare_process("consumer", settings)
    uvloop.run(_serve(settings, [c for c in known.values() if c.binding in (bindings or known)]))


async def _announce(store: Store, member: presence.Member) -> None:
    await presence.announce(store, member, PRESENCE_SECONDS)
    progress.completed("announcement", PRESENCE_SECONDS)


async def _serve(settings: Settings, consumers: list[Consumer]) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    member = presence.Member("consumer")
    progress.watch_loop("jobs")
    async with Runtime(settings) as runtime, Store(settings) as store:
        handlers = Handlers(runtime)

        async def serve_job(consumer: Consumer, message: dict[str, Any]) -> None:
            await HeldJob(runtime, handlers, consumer, message).serve()

        intakes = [Intake(settings, each, partial(serve_job, each)) for each in consumers]
        announcing = asyncio.create_task(every(2, partial(_announce, store, member)))
        names = ", ".join(each.binding for each in consumers)
        logger.info("Consumer ready, for %s.", names or "nothing: the app has no @app.consumer")
        await stop.wait()

        announcing.cancel()
        try:
            async with asyncio.timeout(settings.drain_seconds):
                await asyncio.gather(*(intake.drain() for intake in intakes))
        except TimeoutError:
            logger.warning("Jobs were still running after drain_seconds. Their leases will lapse.")
        with suppress(StoreUnavailableError):
            await presence.announce(store, member, 0)
        spans.stop()
        logger.info("Consumer stopped.")
        sys.stdout.flush()
        os._exit(0)  # a handler that never returns must not hold us up
