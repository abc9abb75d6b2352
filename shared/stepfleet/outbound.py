"""The one way out: every HTTP request that Stepfleet makes goes through here."""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from importlib.metadata import version

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from stepfleet.addresses import AddressGuard
from stepfleet.guarded_session import guarded_session

CONNECT_SECONDS = 10
USER_AGENT = f"stepfleet/{version('stepfleet')}"

_parse_url = lru_cache(maxsize=1024)(httpx.URL)


class Outbound:
    """httpx on aiohttp's connection pool, which stays fast with thousands of calls at once.

    Requests go straight to the transport, so no cookie is kept and no redirect is followed.
    Without a guard it dials anything, which is right only for the operator's own addresses.
    """

    def __init__(self, guard: AddressGuard | None = None) -> None:
        self.session = guarded_session(guard) if guard else _trusted_session()
        """For an SDK that wants a client of its own. The guard holds there too."""
        self.session.headers["user-agent"] = USER_AGENT
        # The session has its own, verifying, TLS context. This only saves building a second one.
        self._transport = AiohttpTransport(client=self.session, verify=False)
        self._guarded = guard is not None
        self._proxied: dict[str, AiohttpTransport] = {}

    async def send(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str],
        content: bytes = b"",
        idle_seconds: float,
        connect_seconds: float = CONNECT_SECONDS,
        proxy: str | None = None,
    ) -> httpx.Response:
        """Returns once the headers are in. The caller reads the body and closes the response."""
        timeout = {"connect": connect_seconds, "read": idle_seconds}
        # Given a stream, httpx leaves Host and Content-Length to aiohttp, which sets them anyway.
        request = httpx.Request(
            method,
            _parse_url(url),
            headers=headers,
            stream=httpx.ByteStream(content),
            extensions={"timeout": timeout},
        )
        request.headers.encoding = "ascii"
        request.read()
        transport = self._through(proxy) if proxy else self._transport
        return await transport.handle_async_request(request)

    def _through(self, proxy: str) -> AiohttpTransport:
        assert not self._guarded, "a proxy would hide the real address from the guard"
        if proxy not in self._proxied:
            self._proxied[proxy] = AiohttpTransport(
                client=self.session, verify=False, proxy=httpx.Proxy(proxy)
            )
        return self._proxied[proxy]

    async def aclose(self) -> None:
        await self._transport.aclose()


def _trusted_session() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a `Retry-After` header asks for, whether as a number or as a date."""
    value = headers.get("retry-after", "").strip()
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(value)
        seconds = mktime_tz(date) - time.time() if date else float(value)
        return seconds if seconds > 0 else 0
    return None


def body_chunks(response: httpx.Response) -> AsyncIterator[bytes]:
    """The body as it arrives. We ask for no compression, so httpx's decoders are skipped."""
    assert isinstance(response.stream, httpx.AsyncByteStream)
    return aiter(response.stream)


async def read_start(response: httpx.Response, limit: int) -> bytes:
    """At most `limit` bytes of the body."""
    body = bytearray()
    async for chunk in body_chunks(response):
        body += chunk
        if len(body) >= limit:
            break
    return bytes(body[:limit])
