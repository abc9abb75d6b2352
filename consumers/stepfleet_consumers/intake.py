"""Takes one binding's messages from the broker, only as fast as there are free slots."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

from kombu import Message
from kombu.mixins import ConsumerMixin

from stepfleet.codec import decode
from stepfleet.job_queues import connect, job_queue
from stepfleet.jobs import Consumer
from stepfleet.settings import Settings

ServeJob = Callable[[dict[str, Any]], Coroutine[Any, Any, None]]

logger = logging.getLogger(__name__)


class Intake(ConsumerMixin):
    """Has a thread of its own, so that a full binding does not hold up another."""

    def __init__(self, settings: Settings, consumer: Consumer, serve_job: ServeJob) -> None:
        self.connection = connect(settings)
        self._queue = job_queue(settings, consumer.binding)
        self._slots = consumer.concurrency
        self._serve_job = serve_job
        self._loop = asyncio.get_running_loop()
        self._running = 0
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._take_all, name=consumer.binding, daemon=True)
        self._thread.start()

    async def drain(self) -> None:
        """Takes no more messages, and waits for the jobs under way."""
        with self._changed:
            self.should_stop = True
            self._changed.notify()
        await asyncio.to_thread(self._thread.join, 2)  # it may be waiting for a broker that is down
        while self._running:
            await asyncio.sleep(0.02)

    def get_consumers(self, make_consumer: Any, channel: Any) -> list[Any]:
        return [make_consumer([self._queue], on_message=self._take, prefetch_count=1)]

    def on_iteration(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._running < self._slots or self.should_stop)

    def _take_all(self) -> None:
        while not self.should_stop:
            try:
                self.run()
            except Exception:
                logger.exception("Reading the queue %s failed. Trying again.", self._queue.name)
                time.sleep(0.2)

    def _take(self, message: Message) -> None:
        if self.should_stop:
            message.requeue()
            return
        message.ack()  # from here on the job's lease protects it, not the broker
        work = self._serve_job(decode(message.body or b""))
        with self._changed:
            self._running += 1
        asyncio.run_coroutine_threadsafe(work, self._loop).add_done_callback(self._free_slot)

    def _free_slot(self, served: Future[None]) -> None:
        with self._changed:
            self._running -= 1
            self._changed.notify()
        if error := served.exception():
            logger.error("A message on %s was dropped.", self._queue.name, exc_info=error)
