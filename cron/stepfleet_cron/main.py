"""The cron process: Celery beat, and a small worker that performs its ticks."""

import asyncio
import logging
import threading
import time
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

from celery import Celery, beat

from stepfleet.broker import WORKER_OPTIONS, make_celery
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import StoreUnavailableError
from stepfleet.hinting import open_store
from stepfleet.service import LoopThread, every, prepare_process
from stepfleet.settings import Settings
from stepfleet.store import presence
from stepfleet.telemetry import metrics, progress, spans
from stepfleet_cron.duties import Duty, duties

TICK_TASK = "stepfleet.tick"
TICKS_MISSED = 3

logger = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    progress.expect("duty")
    prepare_process("cron", settings)
    loop, resources = LoopThread("duties"), AsyncExitStack()
    store, _ = loop.run(resources.enter_async_context(open_store(settings)))
    runtime = loop.run(resources.enter_async_context(Runtime(settings, store)))
    member = presence.Member("cron")
    by_name = {duty.name: duty for duty in duties(settings)}
    began_at: dict[str, float] = {}

    async def perform(duty: Duty) -> None:
        began_at[duty.name] = time.monotonic()
        with suppress(StoreUnavailableError):  # the next tick tries again
            await duty.perform(store, runtime)
            metrics.duties(duty.name).inc()
            good_for_seconds = max(6 * settings.sweep_seconds, 5)
            progress.completed("duty", good_for_seconds)
            await presence.announce(store, member, good_for_seconds)

    async def perform_if_missed(duty: Duty) -> None:
        # A full Redis takes no ticks, and it is a duty that makes room.
        if time.monotonic() - began_at[duty.name] > TICKS_MISSED * duty.every_seconds:
            await perform(duty)

    celery = make_celery(settings, "cron")

    @celery.task(name=TICK_TASK)
    def tick(name: str) -> None:
        if name in by_name:  # another cron may be of another release
            loop.run(perform(by_name[name]))

    for duty in by_name.values():
        loop.run(perform(duty))
        stand_in = every(duty.every_seconds, partial(perform_if_missed, duty))
        resources.callback(asyncio.run_coroutine_threadsafe(stand_in, loop.loop).cancel)
    _start_beat(celery, list(by_name.values()))
    logger.info("Cron ready.")
    celery.Worker(**WORKER_OPTIONS).start()
    with suppress(StoreUnavailableError):
        loop.run(presence.announce(store, member, 0))
    loop.run(resources.aclose())
    spans.stop()


class _Scheduler(beat.Scheduler):
    def apply_async(self, *args: Any, **options: Any) -> Any:
        try:
            return super().apply_async(*args, **options)
        except beat.SchedulingError as error:  # Celery would log a hundred lines for each tick
            logger.warning("%s", error)


def _start_beat(celery: Celery, scheduled: list[Duty]) -> None:
    celery.conf.beat_schedule = {
        duty.name: {
            "task": TICK_TASK,
            "args": [duty.name],
            "schedule": duty.every_seconds,
            # A stale tick is dropped, so that an outage is not followed by a burst of them.
            "options": {"expires": max(duty.every_seconds, 1)},
        }
        for duty in scheduled
    }
    service = beat.Service(celery, scheduler_cls=_Scheduler, max_interval=1)
    threading.Thread(target=service.start, name="beat", daemon=True).start()
