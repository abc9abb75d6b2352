"""A consumer's requests about one job. Each is safe to repeat."""

import asyncio
import logging
import time
from contextlib import aclosing
from typing import Any

import httpx

from stepfleet.codec import decode, encode_strict
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import RefusedError
from stepfleet.outbound import read_start
from stepfleet.store import job_tokens

DEADLINE_SLACK_SECONDS = 60
"""The store's clock decides when a job expires, and ours may differ."""
FIRST_PAUSE_SECONDS = 0.05

logger = logging.getLogger(__name__)


async def post(runtime: Runtime, message: dict[str, Any], url: str, body: dict[str, Any]) -> Any:
    """Tries until the gateway answers, or the job that `message` names is over."""
    content, pause = encode_strict(body), FIRST_PAUSE_SECONDS
    longest_pause = min(1, max(runtime.settings.lease_seconds / 4, 2 * FIRST_PAUSE_SECONDS))
    while True:
        try:
            return await _post_once(runtime, message["callback_token"], url, content)
        except (httpx.HTTPError, OSError) as error:
            trouble = f"No answer from the gateway at {url} (public_url): {error!r}."
        if time.time() > message["deadline_ms"] / 1000 + DEADLINE_SLACK_SECONDS:
            raise RefusedError(503, "transport_unavailable", trouble)
        if pause == FIRST_PAUSE_SECONDS:
            logger.warning("%s Trying again.", trouble)
        await asyncio.sleep(pause)
        pause = min(pause * 2, longest_pause)


async def _post_once(runtime: Runtime, token: str, url: str, content: bytes) -> Any:
    """Raises `RefusedError` only for an answer that another try would not change."""
    headers = {job_tokens.HEADER: token, "content-type": "application/json"}
    idle_seconds = runtime.settings.lease_seconds / 2 + 1
    response = await runtime.outbound.send(
        "POST", url, headers=headers, content=content, idle_seconds=idle_seconds
    )
    async with aclosing(response):
        answer = await read_start(response, 1 << 16)
    status = response.status_code
    if response.is_success:
        return decode(answer or b"{}")
    is_problem = "problem+json" in response.headers.get("content-type", "")
    if is_problem and status < 500 and status not in (408, 429):
        problem = decode(answer)
        raise RefusedError(status, problem["code"], problem["detail"])
    if status == 413:  # a proxy's
        raise RefusedError(status, "body_too_large", "The body is too large.")
    raise httpx.HTTPError(f"status {status}")
