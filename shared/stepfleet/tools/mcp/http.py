"""The SDK's HTTP requests, on our connection pools, with a credential and within bounds."""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

import aiohttp
import anyio
import httpx2
from httpx_aiohttp.httpx2.transport import AiohttpTransport

from stepfleet.addresses import BlockedAddressError
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import ToolError
from stepfleet.outbound import CONNECT_SECONDS, USER_AGENT
from stepfleet.tools.credentials import UnauthorizedError
from stepfleet.tools.exchange import REFUSALS
from stepfleet.tools.mcp.failures import LOST, McpError, SessionLostError, explain
from stepfleet.tools.mcp.secrets import Secrets
from stepfleet.tools.mcp.server import Target

MAX_ANSWER_BYTES = 16 << 20
LINGER_SECONDS = 0.05

_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


class HttpTransport(httpx2.AsyncBaseTransport):
    def __init__(self, runtime: Runtime, target: Target, secrets: Secrets) -> None:
        session = (runtime.guarded if target.guarded else runtime.outbound).session
        # The session has its own, verifying, TLS context. This only saves building a second one.
        self._inner = AiohttpTransport(client=session, verify=False)
        self._target = target
        self._secrets = secrets
        self.negotiating = True
        """Meanwhile the SDK reads an error status as the sign of an older server."""

    def client(self, *_: object, **__: object) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            transport=self,
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            headers={"accept-encoding": "identity", "user-agent": USER_AGENT},
            trust_env=False,
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            if grant := self._target.grant:
                return await grant.use(partial(self._send, request))
            return await self._send(request, None)
        except (ToolError, BlockedAddressError) as error:
            raise explain(error) from None
        except (httpx2.HTTPError, aiohttp.ClientError) as error:
            if isinstance(error.__cause__, _NEVER_SENT):
                raise McpError("transport_unavailable", "it cannot be reached") from None
            raise McpError(LOST, "the connection was lost") from None

    async def _send(self, request: httpx2.Request, token: str | None) -> httpx2.Response:
        if token:
            self._secrets.add(token)
            request.headers["authorization"] = f"Bearer {token}"
        response = await self._inner.handle_async_request(request)
        if failure := self._failure(request, response):
            await response.aclose()
            raise failure
        if request.method == "POST":
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Answer(response.stream)
        return response

    def _failure(self, request: httpx2.Request, response: httpx2.Response) -> Exception | None:
        status = response.status_code
        said = f"it answered HTTP status {status}"
        if status == 401:
            return UnauthorizedError(f"{said}. Check its `auth`")
        if status in REFUSALS:
            return McpError(REFUSALS[status], said)
        if response.headers.get("content-encoding", "identity") != "identity":
            return McpError(LOST, "its answer is compressed, which was not asked for")
        over_sse = self._target.transport == "sse"
        # The specification says 404, and many servers say 400.
        in_session = over_sse or "mcp-session-id" in request.headers
        if status in (400, 404) and in_session and not self.negotiating:
            return SessionLostError()
        if (status >= 500 and not self.negotiating) or (status >= 400 and over_sse):
            return McpError(LOST if status >= 500 else "provider_error", said)
        return None


class _Answer(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream
        self._chunks = aiter(stream)
        self._left = MAX_ANSWER_BYTES

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._chunks:
            self._left -= len(chunk)
            if self._left < 0:
                raise httpx2.ReadError(f"the answer is over {MAX_ANSWER_BYTES} bytes")
            yield chunk

    async def aclose(self) -> None:
        # The SDK stops at the last event. A connection is used again only if read to the end.
        try:
            with anyio.move_on_after(LINGER_SECONDS), suppress(httpx2.HTTPError):
                await anext(self._chunks, None)
        finally:
            await self._stream.aclose()
