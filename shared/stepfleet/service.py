"""What every long-running process does."""

import asyncio
import gc
import logging
import resource
import threading
import time
import warnings
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

import uvloop

from stepfleet.errors import StoreUnavailableError
from stepfleet.settings import Settings
from stepfleet.telemetry import logs, metrics_port, progress, spans

logger = logging.getLogger(__name__)


def prepare_process(service: str, settings: Settings) -> None:
    telemetry = settings.telemetry
    logs.configure(service, telemetry)
    spans.start(service, telemetry)
    for name, port in telemetry.metrics_ports.items():
        if name == service:
            metrics_port.serve(service, telemetry.metrics_host, port, settings.stall_seconds)
    # Celery's advice for root is a --uid option that our commands do not have.
    warnings.filterwarnings("ignore", "You're running the worker with superuser")
    # Every run and every waiting client holds a socket, and the usual limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # What is loaded by now stays, so the collector need not walk it again and again.
    gc.freeze()
    gc.set_threshold(100_000, 20, 20)
    threading.Thread(target=_collect_now_and_then, name="collector", daemon=True).start()


def _collect_now_and_then() -> None:
    """A quiet process takes hours to reach those thresholds, and each reconnection leaves cycles.

    It takes at most a thousandth of the process's time.
    """
    took = 0.0
    while True:
        time.sleep(max(30, 1000 * took))
        began = time.thread_time()
        gc.collect()
        took = time.thread_time() - began


async def every(seconds: float, duty: Callable[[], Awaitable[object]]) -> None:
    """Repeats `duty` until cancelled. One failed round does not end it."""
    while True:
        pause = seconds
        try:
            await duty()
        except StoreUnavailableError:
            pause = min(seconds, 0.2)
        except Exception:
            logger.exception("A periodic duty failed.")
        await asyncio.sleep(pause)


class LoopThread:
    """An event loop beside Celery, which needs the main thread for itself."""

    def __init__(self, name: str) -> None:
        self.loop = uvloop.new_event_loop()
        self.loop.call_soon(progress.watch_loop, name)
        threading.Thread(target=self._run_forever, name=name, daemon=True).start()

    def run[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Blocks the calling thread until `work` is done on the loop."""
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def _run_forever(self) -> None:
        while True:
            # asyncio stops its loop when any task raises these, and a tool may start such a task.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()
