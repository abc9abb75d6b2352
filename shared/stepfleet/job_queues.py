"""The broker's queues of jobs, one a binding. The store has the truth; a message may be lost."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from kombu import Connection, Producer, Queue

from stepfleet.broker import make_celery, queue_name
from stepfleet.codec import decode, encode_strict
from stepfleet.errors import StoreUnavailableError
from stepfleet.settings import Settings
from stepfleet.store import job_tokens
from stepfleet.store.connection import Store

logger = logging.getLogger(__name__)


def job_queue(settings: Settings, binding: str) -> Queue:
    name = queue_name(settings, f"jobs:{binding}")
    return Queue(name, routing_key=name)


def connect(settings: Settings) -> Connection:
    return make_celery(settings, "jobs").connection_for_write()


class JobQueues:
    """kombu blocks, so it has a thread of its own. That and the connection start at first use."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="jobs")
        self._connection: Connection | None = None
        self._unsent: list[dict[str, Any]] = []
        self._sender: asyncio.Task[None] | None = None

    def send(self, message: str) -> None:
        self._unsent.append(job_tokens.with_callback(self._store, decode(message)))
        self._sender = self._sender or asyncio.create_task(self._send_all())

    async def length(self, binding: str) -> int:
        queue: Any = job_queue(self._store.settings, binding)
        return await self._use(lambda channel: int(queue(channel).queue_declare().message_count))

    async def purge(self, binding: str) -> None:
        await self._use(lambda channel: job_queue(self._store.settings, binding)(channel).purge())

    async def aclose(self) -> None:
        if self._sender:
            await asyncio.wait([self._sender], timeout=1)
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def _send_all(self) -> None:
        try:
            while self._unsent:
                await self._use(self._publish_unsent)
        except StoreUnavailableError as error:
            logger.warning("Job messages were not sent; cron will send them again: %s", error)
            self._unsent.clear()
        finally:
            self._sender = None

    def _publish_unsent(self, channel: Any) -> None:
        producer: Any = Producer(channel)
        with producer.batch():  # one round trip, and one write to disk
            for message in (batch := self._unsent[:500]):
                queue = job_queue(self._store.settings, message["binding"])
                producer.publish(
                    encode_strict(message).decode(),
                    content_type="application/json",
                    content_encoding="utf-8",
                    exchange="",
                    routing_key=queue.name,
                    declare=[queue],
                )
        del self._unsent[: len(batch)]

    async def _use[T](self, work: Callable[[Any], T]) -> T:
        loop = asyncio.get_running_loop()
        with suppress(StoreUnavailableError):  # an idle connection may have outlived its server
            return await loop.run_in_executor(self._thread, self._connected, work)
        return await loop.run_in_executor(self._thread, self._connected, work)

    def _connected[T](self, work: Callable[[Any], T]) -> T:
        connection = self._connection = self._connection or connect(self._store.settings)
        try:
            return work(connection.ensure_connection(max_retries=0).default_channel)
        except Exception as error:
            self._connection = None
            with suppress(Exception):
                connection.collect()
            raise StoreUnavailableError(f"The broker is unavailable: {error}") from error
