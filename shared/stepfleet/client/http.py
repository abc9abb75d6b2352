"""The client's requests: which of them may be sent again, and when."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from functools import cached_property

import aiohttp
import httpx

from stepfleet.codec import decode
from stepfleet.errors import RefusedError, StepfleetError
from stepfleet.outbound import Outbound, body_chunks, retry_after

IDLE_SECONDS = 60
FIRST_CONTACT_SECONDS = 5
"""A gateway that has never answered is more likely absent than restarting."""

_PASSING = (429, 502, 503, 504)
_PROBLEM_FIELDS = ("title", "status", "code", "detail")

Failure = httpx.HTTPError | RefusedError


class Connection:
    def __init__(self, url: str, api_key: str, retry_seconds: float) -> None:
        self.url = url.rstrip("/")
        self.retry_seconds = retry_seconds
        self.has_answered = False
        self._headers = {"authorization": f"Bearer {api_key}", "content-type": "application/json"}

    async def read(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes, *, repeatable: bool
    ) -> bytes:
        """A request that is not `repeatable` is sent again only if it surely had no effect."""
        attempts = Attempts(self)
        while True:
            try:
                async with aclosing(self.chunks(method, path, headers, body)) as chunks:
                    return b"".join([chunk async for chunk in chunks])
            except (httpx.HTTPError, RefusedError) as failure:
                await attempts.pause_or_raise(failure, repeatable=repeatable)

    async def chunks(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes = b""
    ) -> AsyncGenerator[bytes]:
        """One attempt."""
        response = await self._outbound.send(
            method,
            self.url + path,
            headers={**self._headers, **headers},
            content=body,
            idle_seconds=IDLE_SECONDS,
        )
        self.has_answered = True
        async with aclosing(response):
            if not response.is_success:
                raise self._refusal(response, await response.aread())
            if response.headers.get("content-type", "").startswith("text/html"):
                raise self._not_a_gateway(response)
            async for chunk in body_chunks(response):
                yield chunk

    async def aclose(self) -> None:
        if outbound := vars(self).pop("_outbound", None):
            await outbound.aclose()

    @cached_property
    def _outbound(self) -> Outbound:
        return Outbound()  # not sooner, because it belongs to the running loop

    def _refusal(self, response: httpx.Response, body: bytes) -> RefusedError:
        refusal = self._not_a_gateway(response)
        with suppress(ValueError, LookupError, TypeError):
            problem = decode(body)
            refusal = RefusedError(response.status_code, problem["code"], problem["detail"])
            refusal.members = {k: v for k, v in problem.items() if k not in _PROBLEM_FIELDS}
        if seconds := retry_after(response.headers):
            refusal.retry_after = round(min(seconds, 86_400))
        return refusal

    def _not_a_gateway(self, response: httpx.Response) -> RefusedError:
        reason = f"{self.url} answered {response.status_code}, and not as a gateway does."
        return RefusedError(response.status_code, "bad_gateway", f"{reason} Check STEPFLEET_URL.")


class Attempts:
    """One unbroken series of failures."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._first_failure: float | None = None
        self._pause = 0.1
        self._may_have_arrived = False

    async def pause_or_raise(self, failure: Failure, *, repeatable: bool) -> None:
        now, connection = time.monotonic(), self._connection
        self._first_failure = self._first_failure or now
        pause, self._pause = self._pause * random.uniform(0.5, 1), min(self._pause * 2, 2)
        if isinstance(failure, RefusedError):
            if failure.status not in _PASSING:
                raise failure
            pause += failure.retry_after or 0
            self._may_have_arrived |= failure.status != 429
        else:
            # The transport's own ConnectError also covers a connection that broke later.
            self._may_have_arrived |= not isinstance(
                failure.__cause__, aiohttp.ClientConnectorError
            )
        allowed = connection.retry_seconds
        if not (connection.has_answered or self._may_have_arrived):
            allowed = min(allowed, FIRST_CONTACT_SECONDS)
        in_time = now + pause - self._first_failure <= allowed
        if not in_time or (self._may_have_arrived and not repeatable):
            raise self._last_word(failure)
        await asyncio.sleep(pause)

    def _last_word(self, failure: Failure) -> StepfleetError:
        if isinstance(failure, RefusedError):
            return failure
        url, cause = self._connection.url, str(failure) or type(failure).__name__
        if self._may_have_arrived:
            reason = f"The connection to {url} broke ({cause}). The request may have arrived."
            return StepfleetError("connection_lost", reason)
        reason = f"No gateway answers at {url} ({cause})."
        fix = "Start `stepfleet dev`, or set STEPFLEET_URL."
        return StepfleetError("gateway_unreachable", f"{reason} {fix}")
