"""An embedding model behind an OpenAI-compatible `/embeddings` endpoint."""

import asyncio
import random
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import httpx

from stepfleet.codec import decode, encode
from stepfleet.engine.context import Context
from stepfleet.engine.runtime import Runtime
from stepfleet.governance.governor import Governor
from stepfleet.models.endpoint import Endpoint
from stepfleet.models.failures import ModelError, RejectionError
from stepfleet.models.prices import pricing_of
from stepfleet.models.request import Reply
from stepfleet.outbound import read_start, retry_after

ATTEMPTS = 4
MAX_WAIT_SECONDS = 30
MAX_ANSWER_BYTES = 32 << 20


class RemoteEmbedder:
    def __init__(self, name: str, runtime: Runtime) -> None:
        provider, _, self._model_id = name.partition("/")
        self._name = name
        self._runtime = runtime
        self._endpoint = endpoint = Endpoint(provider, runtime.settings)
        base = httpx.URL(endpoint.base_url)
        self._url = str(base.copy_with(path=base.path.rstrip("/") + "/embeddings"))
        self._headers = {"content-type": "application/json"}
        if endpoint.api_key:
            self._headers["authorization"] = f"Bearer {endpoint.api_key}"

    async def embed(self, ctx: Context, texts: Sequence[str], *, query: bool) -> Sequence[Any]:
        for attempt in count(1):
            try:
                return await self._request(ctx, texts)
            except (RejectionError, httpx.HTTPError, TimeoutError, ValueError) as cause:
                error = self._explain(cause)
            wait = error.details.get("retry_after", 2**attempt * random.uniform(0.125, 0.25))
            last = attempt >= (self._endpoint.provider.max_attempts or ATTEMPTS)
            if last or not error.details["retryable"] or wait > MAX_WAIT_SECONDS:
                break
            await asyncio.sleep(wait)
        raise error  # outside the handler: the cause may hold a secret

    async def _request(self, ctx: Context, texts: Sequence[str]) -> list[Any]:
        provider = self._endpoint.provider
        async with asyncio.timeout(provider.timeout_seconds):
            response = await self._runtime.outbound.send(
                "POST",
                self._url,
                headers=self._headers,
                content=encode({"model": self._model_id, "input": texts}),
                idle_seconds=provider.idle_seconds,
                connect_seconds=provider.connect_seconds,
                proxy=self._endpoint.proxy,
            )
            try:
                body = await read_start(response, MAX_ANSWER_BYTES)
            finally:
                await response.aclose()
        if response.status_code != httpx.codes.OK:
            said: Any = body.decode(errors="replace") or response.reason_phrase
            with suppress(ValueError):
                said = decode(body)
            raise RejectionError(said, response.status_code, response.headers)
        answer = decode(body)
        await self._charge(ctx, answer)
        try:
            by_index = {item["index"]: item["embedding"] for item in answer["data"]}
            return [by_index[index] for index in range(len(texts))]
        except LookupError, TypeError:
            raise ValueError("it lacks an embedding for one of the texts") from None

    async def _charge(self, ctx: Context, answer: Any) -> None:
        """Not against `max_input_tokens`, which a long thread's first search would use up."""
        match answer:
            case {"usage": {"prompt_tokens": int(tokens)}} if tokens > 0:
                pricing = await asyncio.to_thread(pricing_of, self._name, self._runtime)
                cost = pricing(Reply(input_tokens=tokens)) if pricing else None
                ctx.usage.embedding_tokens += tokens
            case _:
                cost = None
        ctx.usage.add_cost(cost)
        Governor.of(ctx).budget.count_reply(Reply(cost_usd=cost))

    def _explain(self, cause: Exception) -> ModelError:
        endpoint = self._endpoint
        code, retryable, wait, advice = "provider_error", True, None, ""
        if isinstance(cause, RejectionError):
            what = f"answered {cause.status}: {cause.reason}"
            code = "rate_limited" if cause.code == "rate_limited" else code
            retryable, wait = cause.retryable, retry_after(cause.headers)
            advice = endpoint.advice_for(cause.status)
        elif isinstance(cause, ValueError):
            what, retryable = f"sent a broken answer: {cause}", False
        else:
            what, advice = endpoint.unreachable(cause)
        message = endpoint.report(f"Embedding model {self._name}", what, advice)
        return ModelError(message, code, retryable=retryable, retry_after=wait)
