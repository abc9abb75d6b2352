"""One job, from its message to its result. All of it goes through the gateway."""

import asyncio
import logging
import secrets
import time
from dataclasses import replace
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

from stepfleet.engine.runtime import Runtime
from stepfleet.errors import RefusedError
from stepfleet.jobs import Consumer, Job
from stepfleet.telemetry.jobs import JobAttempt
from stepfleet_consumers import gateway_calls
from stepfleet_consumers.handlers import Handlers, failure

logger = logging.getLogger(__name__)


class HeldJob:
    def __init__(
        self, runtime: Runtime, handlers: Handlers, consumer: Consumer, message: dict[str, Any]
    ) -> None:
        if consumer.idempotent is None:
            consumer = replace(consumer, idempotent=message["idempotent"])
        self._handlers = handlers
        self._consumer = consumer
        self._message = message
        self._post = partial(gateway_calls.post, runtime, message)
        self._claim = secrets.token_hex(12)
        self._lease_seconds = runtime.settings.lease_seconds

    async def serve(self) -> None:
        try:
            if job := await self._take():
                await self._work(job)
        except RefusedError as refusal:
            logger.warning("Job %s was given up: %s", self._message["job_id"], refusal.message)

    async def _take(self) -> Job | None:
        url = f"{self._message['job_url']}/claim"
        terms = {"lease_seconds": self._lease_seconds, "idempotent": self._consumer.idempotent}
        try:
            claimed = await self._post(url, {"claim": self._claim, **terms})
        except RefusedError as refusal:
            if refusal.code.startswith("job_"):  # a doubled or a stale message
                return None
            raise
        return Job.from_message({**self._message, "attempt": claimed["attempt"]})

    async def _work(self, job: Job) -> None:
        attempt = JobAttempt(self._consumer.binding, job)
        handling = self._handlers.start(self._consumer, job)
        renewing = asyncio.create_task(self._keep_lease(job, handling))
        try:
            await asyncio.wait([handling])
            attempt.ended("cancelled" if handling.cancelled() else handling.result().get("code"))
            if not handling.cancelled():
                await self._report(job, handling.result())
        finally:
            renewing.cancel()

    async def _keep_lease(self, job: Job, handling: asyncio.Future[Any]) -> None:
        try:
            while True:
                await asyncio.sleep(self._lease_seconds / 4)
                await self._post(f"{self._message['job_url']}/renew", {"claim": self._claim})
        except RefusedError:
            job.closed.set()
        # A thread cannot be stopped, and keeps its slot. Unsafe work is not cut off halfway.
        if iscoroutinefunction(self._consumer.handler):
            if not self._consumer.idempotent:
                await asyncio.sleep(job.deadline_ms / 1000 - time.time())
            handling.cancel()

    async def _report(self, job: Job, result: dict[str, Any]) -> None:
        async def post(fields: dict[str, Any]) -> None:
            event = {"kind": "tool_result", "tool_call_id": job.tool_call_id, "name": job.tool}
            await self._post(self._message["callback_url"], {"events": [{**event, **fields}]})

        if job.closed.is_set():
            logger.warning("Job %s was closed while it ran; its result is dropped.", job.job_id)
            return
        try:
            await post(result)
        except RefusedError as refusal:
            if refusal.status not in (413, 422):
                raise
            reason = f"The tool ran, but its result was refused: {refusal.message}"
            await post(failure("internal", reason))
