"""A model behind an HTTP API. One attempt is one streamed request."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import chain
from operator import attrgetter

import httpx

from stepfleet.codec import decode
from stepfleet.engine.context import Context
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import ConfigError
from stepfleet.models import prices
from stepfleet.models.endpoint import Endpoint
from stepfleet.models.failures import ModelError, RejectionError
from stepfleet.models.limits import Limits
from stepfleet.models.model import DirectModel, ModelRequest, Reply
from stepfleet.models.retry import Retry
from stepfleet.models.wires.anthropic import Anthropic
from stepfleet.models.wires.openai_chat import OpenAIChat
from stepfleet.models.wires.openai_responses import OpenAIResponses
from stepfleet.models.wires.wire import Stream, Wire
from stepfleet.outbound import body_chunks, read_start, retry_after
from stepfleet.sse import SseParser

WIRES: dict[str, type[Wire]] = {
    "openai-chat": OpenAIChat,
    "openai-responses": OpenAIResponses,
    "anthropic": Anthropic,
}
MAX_ANSWER_BYTES = 256 << 20
CLOSING_SECONDS = 0.5
"""How long a server may take to end a finished stream. That lets us use its connection again."""

_BROKEN = (ValueError, LookupError, TypeError, AttributeError, OverflowError)
_IMAGES = attrgetter("images")


class RemoteModel(DirectModel):
    def __init__(self, name: str, runtime: Runtime) -> None:
        provider_name, _, model_id = name.partition("/")
        self.name = name
        self._runtime = runtime
        self._endpoint = endpoint = Endpoint(provider_name, runtime.settings)
        self._provider = provider = endpoint.provider
        self._wire = WIRES[provider.kind](name, model_id)
        self._url = self._wire.url(endpoint.base_url) + endpoint.query
        headers = {"content-type": "application/json"} | self._wire.headers(endpoint.api_key)
        self._headers = httpx.Headers(headers)
        if endpoint.has_login and "authorization" in self._headers:
            raise ConfigError(
                f"{endpoint.url_setting} has a user name, and the key needs the same header. "
                f"Remove it, or providers.{provider_name}.api_key_env."
            )
        self._limits = None
        if provider.requests_per_minute or provider.max_concurrency:
            key = (Limits, provider_name)
            self._limits = runtime.shared(key, lambda: Limits(provider_name, provider))
        if provider.max_attempts:
            self.retry = Retry(provider.max_attempts, provider.max_attempts)

    async def attempt(self, ctx: Context, request: ModelRequest) -> Reply:
        if self._limits is None or ctx.is_recorded():
            return await super().attempt(ctx, request)
        async with self._limits.turn(ctx):
            return await super().attempt(ctx, request)

    async def complete(
        self, ctx: Context, request: ModelRequest, on_text: Callable[[str], None]
    ) -> Reply:
        if self._runtime.store:
            self._check_image_urls(request)
        pricing = self._pricing  # loads meanwhile
        if self._provider.price_list not in (None, self._endpoint.name):  # it may be misspelt
            await asyncio.shield(pricing)
        while True:
            refused = set(self._wire.refused)
            body, stream = self._wire.start(request, on_text)
            try:
                await self._exchange(body, stream)
                return stream.reply(await _cost(pricing, stream))
            except (RejectionError, httpx.HTTPError, TimeoutError, *_BROKEN) as cause:
                if isinstance(cause, RejectionError) and (extras := self._extras(cause) - refused):
                    self._wire.refused |= extras
                    continue
                error = self._explain(cause)
            with suppress(*_BROKEN):
                if any(tokens := stream.tokens()):
                    error.spent = Reply("", (), "end", *tokens, await _cost(pricing, stream))
            raise error  # outside the handler: the cause may hold a secret

    def _check_image_urls(self, request: ModelRequest) -> None:
        """The server fetches them, and it may stand inside the operator's network."""
        for url in chain.from_iterable(map(_IMAGES, request.messages)):
            if not url.startswith("data:"):
                self._runtime.settings.outbound.guard.check_url(url)

    @cached_property
    def _pricing(self) -> asyncio.Future[prices.Pricing | None]:
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(None, prices.pricing_of, self.name, self._runtime)

    async def _exchange(self, body: bytes, stream: Stream) -> None:
        try:
            async with asyncio.timeout(self._provider.timeout_seconds) as deadline:
                response = await self._runtime.outbound.send(
                    "POST",
                    self._url,
                    headers=self._headers,
                    content=body,
                    idle_seconds=self._provider.idle_seconds,
                    connect_seconds=self._provider.connect_seconds,
                    proxy=self._endpoint.proxy,
                )
                try:
                    if response.status_code != httpx.codes.OK:
                        raise await _rejection(response)
                    await _read(response, stream, deadline)
                finally:
                    await response.aclose()
        except TimeoutError, httpx.HTTPError:
            if not stream.closed:
                raise

    def _extras(self, rejection: RejectionError) -> set[str]:
        if rejection.in_stream or rejection.status not in (400, 422):
            return set()
        reason = rejection.reason.lower()
        return {extra for words, extra in self._wire.EXTRAS.items() if words in reason}

    def _explain(self, cause: Exception) -> ModelError:
        endpoint, provider = self._endpoint, self._provider
        setting = f"providers.{endpoint.name}"
        code, retryable, wait, advice = "provider_error", True, None, ""
        if isinstance(cause, RejectionError):
            how = "failed while answering" if cause.in_stream else f"answered {cause.status}"
            what, advice = f"{how}: {cause.reason}", endpoint.advice_for(cause.status)
            code, retryable, wait = cause.code, cause.retryable, _wait_asked(cause.headers)
        elif isinstance(cause, httpx.ReadTimeout):
            code, what = "timeout", f"sent nothing for {provider.idle_seconds:g} s"
            advice = f"If it needs longer, raise {setting}.idle_seconds."
        elif isinstance(cause, TimeoutError):
            code, what = "timeout", f"did not finish in {provider.timeout_seconds:g} s"
            advice = f"If it needs longer, raise {setting}.timeout_seconds."
        elif isinstance(cause, httpx.ConnectTimeout):
            what = f"could not be reached: no connection within {provider.connect_seconds:g} s"
            advice = f"{endpoint.advice_when_unreachable()} Or raise {setting}.connect_seconds."
        elif isinstance(cause, httpx.HTTPError) and not isinstance(cause, httpx.ReadError):
            what, advice = endpoint.unreachable(cause)
        else:
            what = f"sent a broken stream: {cause}"
        message = endpoint.report(f"Model {self.name}", what, advice)
        return ModelError(message, code, retryable=retryable, retry_after=wait)


async def _cost(pricing: asyncio.Future[prices.Pricing | None], stream: Stream) -> float | None:
    price = await asyncio.shield(pricing)
    if price and any(tokens := stream.tokens()):
        return price(Reply("", (), "end", *tokens))
    return None


def _wait_asked(headers: Mapping[str, str]) -> float | None:
    milliseconds = retry_after({"retry-after": headers.get("retry-after-ms", "")})
    return retry_after(headers) if milliseconds is None else milliseconds / 1000


async def _rejection(response: httpx.Response) -> RejectionError:
    body = (await read_start(response, 1 << 16)).decode(errors="replace")
    with suppress(ValueError):
        body = decode(body)
    return RejectionError(body or response.reason_phrase, response.status_code, response.headers)


async def _read(response: httpx.Response, stream: Stream, deadline: asyncio.Timeout) -> None:
    parser, size = SseParser(), 0
    whole: list[bytes] | None = []  # the body, until it proves to be a stream
    async for chunk in body_chunks(response):
        if stream.closed:
            continue
        if (size := size + len(chunk)) > MAX_ANSWER_BYTES:
            raise ValueError(f"it is over {MAX_ANSWER_BYTES} bytes")
        if events := parser.feed(chunk):
            whole = None
            _take(events, stream)
            if stream.closed:
                deadline.reschedule(asyncio.get_running_loop().time() + CLOSING_SECONDS)
        elif whole is not None:
            whole.append(chunk)
    if whole and (body := b"".join(whole).lstrip()).startswith(b"{"):
        stream.take_whole(decode(body))
    elif whole and body.startswith(b"<"):
        raise RejectionError("a web page came in place of an answer", 404)
    elif not stream.closed:
        _take(parser.feed(b"\n\n"), stream)  # the last event may lack its blank line


def _take(events: list[bytes], stream: Stream) -> None:
    for event in events:
        if event.startswith(b"[DONE]"):
            stream.take_done()
        elif event and not stream.closed:
            stream.take(decode(event))
