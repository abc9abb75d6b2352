"""Celery, set up so that its known ways of failing do no harm.

A message is only a hint that runs are ready. Which runs, and in what order, the store decides;
so a hint may be lost, doubled or late.
"""

import asyncio
import logging
import threading
import time
from typing import Any

from celery import Celery, bootsteps

from stepfleet.broker_address import broker_address
from stepfleet.settings import Settings

ADVANCE_TASK = "stepfleet.advance"
RUNS_A_HINT = 16
"""A burst is announced in several hints, so that it spreads over the workers."""
GATHER_SECONDS = 0.002
"""After a hint, the next runs are gathered for this long: a hint costs as much as a step."""

WORKER_OPTIONS: dict[str, Any] = {
    "pool": "solo",
    "concurrency": 1,
    "quiet": True,
    "redirect_stdouts": False,
    # With these, or remote control, a busy worker exits when Redis restarts.
    "without_gossip": True,
    "without_mingle": True,
    "without_heartbeat": True,
}

logger = logging.getLogger(__name__)


def queue_name(settings: Settings, purpose: str) -> str:
    return f"{settings.key_prefix}:queue:{purpose}"


def make_celery(settings: Settings, purpose: str) -> Celery:
    """An app whose default queue is the one for `purpose`."""
    celery = Celery("stepfleet", set_as_current=False, fixups=[])
    address = broker_address(settings.broker_url or settings.redis_url)
    celery.conf.update(
        broker_read_url=address.url,
        broker_write_url=address.url,
        broker_url=address.url,
        broker_use_ssl=address.tls,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        broker_heartbeat=0,  # a full worker blocks its consumer on purpose
        broker_transport_options={
            "socket_timeout": 5,
            "socket_connect_timeout": 2,
            "socket_keepalive": True,
            "ack_emulation": False,  # two disk writes a message, to protect a mere hint
            "priority_steps": [0],
            **address.options,
        },
        task_default_queue=queue_name(settings, purpose),
        task_ignore_result=True,
        task_publish_retry=False,
        accept_content=["json"],
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_prefetch_multiplier=1,
        # It cancels only acks_late tasks, and we have none. False warns at each lost connection.
        worker_cancel_long_running_tasks_on_connection_loss=True,
    )
    celery.steps["consumer"].add(_ForgetLostConnection)
    return celery


class _ForgetLostConnection(bootsteps.StartStopStep):
    """kombu adds callbacks and timers for each connection, and they would outlive it."""

    def stop(self, parent: Any) -> None:
        if parent.hub:
            parent.hub.on_tick.clear()
            parent.hub.timer.clear()  # we use no ETA, time limit or heartbeat, so all are kombu's


class Doorbell:
    """Tells workers that runs are ready. Publishing blocks, so it has a thread of its own."""

    def __init__(self, settings: Settings) -> None:
        self._celery = make_celery(settings, "runs")
        self._queue = queue_name(settings, "runs")
        self._changed = threading.Condition()
        self._unannounced = 0
        self._closed = False
        self._thread = threading.Thread(target=self._publish_all, name="doorbell", daemon=True)
        self._thread.start()

    def ring(self, runs: int = 1) -> None:
        with self._changed:
            self._unannounced += runs
            self._changed.notify()

    async def aclose(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        await asyncio.to_thread(self._thread.join, 1)

    def _publish_all(self) -> None:
        while True:
            try:
                with self._celery.connection_for_write() as connection:
                    producer = connection.ensure_connection(max_retries=0).Producer()
                    while runs := self._take():
                        self._publish(producer, runs)
                        if self._unannounced < RUNS_A_HINT:
                            time.sleep(GATHER_SECONDS)
                    return
            except Exception as error:
                logger.warning("No hint was sent; workers will find the runs anyway: %s", error)
                with self._changed:
                    self._unannounced = 0
                    self._changed.wait_for(lambda: self._unannounced or self._closed)
                    if self._closed:
                        return

    def _take(self) -> int:
        with self._changed:
            self._changed.wait_for(lambda: self._unannounced or self._closed)
            runs = min(self._unannounced, RUNS_A_HINT)
            self._unannounced -= runs
            return runs

    def _publish(self, producer: Any, runs: int) -> None:
        # Celery's task protocol, version 2, with only the headers that it requires.
        producer.publish(
            ((runs,), {}, None),
            headers={"task": ADVANCE_TASK, "id": "hint"},
            exchange="",
            routing_key=self._queue,
            serializer="json",
            delivery_mode=1,
        )
