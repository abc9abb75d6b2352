"""Carries the SDK's requests: guarded, bounded, with the credential, and with coded failures."""

from functools import partial

import httpx

from stepfleet.a2a.tasks import HOPS_HEADER
from stepfleet.errors import ConfigError, ToolError
from stepfleet.outbound import USER_AGENT
from stepfleet.tools.credentials import Grant, UnauthorizedError, check_url
from stepfleet.tools.exchange import REFUSALS, UnclearError, exchange
from stepfleet.tools.peers.address import Asker, PeerAddress

MAX_ANSWER_BYTES = 16 << 20
ANSWER_SECONDS = 240
"""A peer may answer a message only when it has done the work."""


class PeerTransport(httpx.AsyncBaseTransport):
    def __init__(self, asker: Asker, address: PeerAddress) -> None:
        self._asker = asker
        self._address = address
        self.last_answer = b""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        runtime, url = self._asker.runtime, str(request.url)
        try:  # a card can name any URL
            check_url(runtime, url)
            grant = Grant.of(runtime, self._address.auth, self._asker.tenant, url)
        except ConfigError as error:
            raise ToolError(f"The peer was not called: {error}", "permission_denied") from None
        attempt = partial(self._attempt, request)
        return await (grant.use(attempt) if grant else attempt(None))

    async def _attempt(self, request: httpx.Request, token: str | None) -> httpx.Response:
        headers = {**request.headers, HOPS_HEADER: str(self._asker.hops + 1)}
        headers |= {"accept-encoding": "identity", "user-agent": USER_AGENT}
        status, body = await exchange(
            self._asker.runtime.guarded,
            str(request.url),
            headers,
            request.content,
            token,
            "peer",
            MAX_ANSWER_BYTES,
            method=request.method,
            seconds=ANSWER_SECONDS,
        )
        if status == 200:
            self.last_answer = body
            return httpx.Response(200, content=body)
        reason = f"The peer answered HTTP status {status}: {body[:500].decode(errors='replace')}"
        if status == 401:
            raise UnauthorizedError(reason)
        if status >= 500 and status != 503:
            raise UnclearError(reason, "transport_unavailable")
        raise ToolError(reason, REFUSALS.get(status, "provider_error"))
