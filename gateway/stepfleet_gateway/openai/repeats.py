"""Recognises a request that an OpenAI SDK sends again by itself.

The SDKs send no idempotency key, only the number of the attempt. So a first attempt is given a key,
which is kept under a digest of the request for later attempts to find.
"""

from contextlib import suppress

from fastapi import Request

from stepfleet.codec import digest, encode
from stepfleet.errors import RefusedError, StoreUnavailableError
from stepfleet.identity import Principal
from stepfleet.ids import new_id
from stepfleet.runs import RunRequest
from stepfleet_gateway.anonymous import Newcomer
from stepfleet_gateway.answers import LONGEST_SECONDS
from stepfleet_gateway.gateway import Gateway

ATTEMPT_HEADER = "x-stainless-retry-count"
KEPT_SECONDS = LONGEST_SECONDS + 300


class Attempts:
    """Of one request."""

    def __init__(self, request: Request, caller: Principal, wanted: RunRequest) -> None:
        self._store = Gateway.of(request).store
        self._attempt = request.headers.get(ATTEMPT_HEADER)
        self._given_key = request.headers.get("idempotency-key")
        self._record = ""
        if self._attempt and not self._given_key and not isinstance(caller, Newcomer):
            name = digest(encode((caller.owner, wanted)))
            self._record = self._store.key(caller.tenant, "attempts", name)

    async def idempotency_key(self) -> str | None:
        if not self._record:
            return self._given_key or None
        store = self._store
        earlier = await store.execute("GET", self._record) if self._attempt != "0" else None
        if earlier:
            return str(earlier.decode())
        if earlier is not None:
            # Either its answer was lost, or it never came and an equal request was answered.
            reason = (
                "This is a retry, and an equal request has been answered. Find that run at /runs, "
                "or send this anew. With an Idempotency-Key header, a retry gets its answer."
            )
            raise RefusedError(409, "maybe_answered", reason)
        await store.execute("SET", self._record, key := new_id("attempt"), "EX", KEPT_SECONDS)
        return key

    async def answered(self) -> None:
        if self._record:
            with suppress(StoreUnavailableError):
                await self._store.execute("SET", self._record, "", "XX", "KEEPTTL")
