"""The worker process: Celery on the main thread, and the runs on one event loop beside it."""

import logging
import os
import signal
import sys
from contextlib import AsyncExitStack

from celery import signals

from stepfleet.broker import ADVANCE_TASK, WORKER_OPTIONS, make_celery
from stepfleet.project import load_app, open_project
from stepfleet.service import LoopThread, prepare_process
from stepfleet.settings import Settings
from stepfleet.telemetry import progress, spans
from stepfleet_workers.webhook_sender import WebhookSender
from stepfleet_workers.worker import Worker

logger = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    app = load_app(settings)
    progress.expect("sweep")
    prepare_process("worker", settings)
    runs, resources = LoopThread("runs"), AsyncExitStack()
    worker = Worker(runs.run(resources.enter_async_context(open_project(settings, app))))
    webhooks, sender = LoopThread("webhooks"), WebhookSender(settings)

    celery = make_celery(settings, "runs")

    @celery.task(name=ADVANCE_TASK)
    def advance(ready_runs: int) -> None:
        runs.run(worker.take_hint(ready_runs))

    def begin_draining(**_: object) -> None:
        runs.loop.call_soon_threadsafe(worker.begin_draining)

    signals.worker_shutting_down.connect(begin_draining)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # until Celery sets its own
    consumer = celery.Worker(**WORKER_OPTIONS)
    try:
        runs.run(worker.start())
        webhooks.run(sender.start())
        logger.info("Worker ready, with %d slots.", settings.worker_slots)
        consumer.start()
    finally:
        runs.run(worker.drain())
        webhooks.run(sender.stop())
        runs.run(resources.aclose())
    spans.stop()
    logger.info("Worker stopped.")
    sys.stdout.flush()
    os._exit(consumer.exitcode or 0)  # a tool's thread that never returns must not hold us up
