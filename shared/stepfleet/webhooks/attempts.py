"""One attempt at a delivery, and what follows from its result."""

import asyncio
import logging
import random
import time
from collections.abc import Sequence
from datetime import UTC, datetime

import aiohttp
import httpx

from stepfleet.a2a import push
from stepfleet.codec import encode_strict
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import StepfleetError, ToolError
from stepfleet.outbound import retry_after
from stepfleet.store import webhook_targets
from stepfleet.store.connection import Store
from stepfleet.store.delivery_leases import Parcel
from stepfleet.tools.peers import open_calls
from stepfleet.webhooks.schema import Attempt, DeliveryStatus
from stepfleet.webhooks.signatures import signed_headers

MAX_RETRY_AFTER_SECONDS = 86_400
JITTER = 0.1

_HEADERS = {"content-type": "application/json"}

logger = logging.getLogger(__name__)


async def attempt(
    store: Store, runtime: Runtime, parcel: Parcel
) -> tuple[Attempt, DeliveryStatus, float]:
    """Also gives the delivery's status now, and the seconds until its next attempt.

    A receiver's answer is never read: it could be endless, or repeat the token.
    """
    settings = store.settings.webhooks
    made, began, asked_wait = Attempt(time=datetime.now(UTC)), time.monotonic(), None
    try:
        async with asyncio.timeout(settings.timeout_seconds):
            response = await _send(store, runtime, parcel)
            await response.aclose()
        made.status_code, asked_wait = response.status_code, retry_after(response.headers)
        if 300 <= response.status_code < 400:
            made.error = "Redirects are not followed. Give the final URL."
    except Exception as error:
        made.error = _explain(error)
    made.duration_ms = round((time.monotonic() - began) * 1000)
    waits = settings.retry_seconds[parcel.failures :]
    return made, *what_follows(made.status_code, asked_wait, waits)


def what_follows(
    status_code: int | None, asked_wait: float | None, waits_left: Sequence[float]
) -> tuple[DeliveryStatus, float]:
    if status_code and httpx.codes.is_success(status_code):
        return "delivered", 0
    if status_code == httpx.codes.GONE or not waits_left:
        return "dead", 0
    wait = max(waits_left[0], min(asked_wait or 0, MAX_RETRY_AFTER_SECONDS))
    return "pending", wait * random.uniform(1, 1 + JITTER)


async def _send(store: Store, runtime: Runtime, parcel: Parcel) -> httpx.Response:
    target = webhook_targets.unseal(store, parcel.sealed_target)
    if parcel.type == open_calls.CANCEL:
        await open_calls.cancel(runtime, target.url, **target.about)
        return httpx.Response(httpx.codes.OK)
    event = {"type": parcel.type, "timestamp": parcel.time, "data": parcel.data}
    body = encode_strict(push.notification(parcel, target) if target.format == "a2a" else event)
    headers = _HEADERS | target.headers | signed_headers(parcel.signing_keys, parcel.id, body)
    seconds = store.settings.webhooks.timeout_seconds
    return await runtime.guarded.send(
        "POST", target.url, headers=headers, content=body, idle_seconds=seconds
    )


def _explain(error: Exception) -> str:
    """Other errors' own words can hold the URL's query, or bytes that the receiver sent."""
    if isinstance(error, ToolError):
        return f"The peer did not take the cancel ({error.code})."
    if isinstance(error, StepfleetError):
        return error.message
    if isinstance(error, TimeoutError | httpx.TimeoutException):
        return "The receiver did not answer in time."
    if isinstance(error.__cause__, aiohttp.ClientConnectorError):
        return str(error)
    if isinstance(error, httpx.HTTPError | aiohttp.ClientError):
        return "The receiver closed the connection, or did not answer in HTTP."
    logger.error("A webhook could not be sent.", exc_info=error)
    return f"The worker could not send it ({type(error).__name__}). See its log."
