"""Lets whoever holds a signed URL reach one port of one sandbox, until the URL expires."""

import asyncio
import hmac
import time
from collections.abc import Mapping
from contextlib import suppress

import aiohttp
from aiohttp import web
from yarl import URL

from stepfleet.errors import RefusedError
from stepfleet_consumers.sandbox.box import Box

ROUTE = "/preview/{ticket}/{path:.*}"
IDLE_SECONDS = 60

# Previews share an origin, and may share a host with the gateway: no cookie passes either way.
_TO_SERVER = ("accept", "accept-language", "content-type", "content-length", "range")
_TO_VISITOR = ("content-type", "content-length", "content-encoding", "content-range", "location")
_ALWAYS = {
    # Each page gets an origin of its own, so it cannot read what another has stored.
    "content-security-policy": "sandbox allow-scripts allow-forms allow-modals allow-downloads",
    "access-control-allow-origin": "*",
    "access-control-allow-headers": "content-type",
    "access-control-allow-methods": "*",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


class Tickets:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    def issue(self, key: str, port: int, expires: int) -> str:
        return self._signed(f"{key}-{port}-{expires}")

    def read(self, ticket: str) -> tuple[str, int]:
        """The session's key and the port."""
        claim = ticket.rpartition("-")[0]
        if not (ticket.isascii() and hmac.compare_digest(ticket, self._signed(claim))):
            raise RefusedError(403, "permission_denied", "This is not a preview URL.")
        key, port, expires = claim.split("-")
        if int(expires) < time.time():
            raise RefusedError(410, "expired", "This preview URL has expired. Ask for a new one.")
        return key, int(port)

    def _signed(self, claim: str) -> str:
        signature = hmac.digest(self._secret, f"preview {claim}".encode(), "sha256")
        return f"{claim}-{signature[:16].hex()}"


async def is_listening(box: Box, port: int) -> bool:
    with await box.new_socket() as probe, suppress(OSError):
        async with asyncio.timeout(1):
            await asyncio.get_running_loop().sock_connect(probe, ("127.0.0.1", port))
        return True
    return False


async def relay(request: web.Request, box: Box, port: int) -> web.StreamResponse:
    if "access-control-request-method" in request.headers:
        return web.Response(status=204, headers=_ALWAYS)
    _, _, ticket, rest = request.raw_path.split("/", 3)
    response = web.StreamResponse(headers=_ALWAYS)
    try:
        with await box.new_socket() as inside:
            async with (
                aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(socket_factory=lambda _: inside.dup()),
                    timeout=aiohttp.ClientTimeout(sock_connect=5, sock_read=IDLE_SECONDS),
                    auto_decompress=False,
                    skip_auto_headers=["accept-encoding"],
                ) as session,
                session.request(
                    request.method,
                    URL(f"http://127.0.0.1:{port}/{rest}", encoded=True),
                    headers=_only(_TO_SERVER, request.headers),
                    data=request.content if request.body_exists else None,
                    allow_redirects=False,
                ) as answer,
            ):
                response.set_status(answer.status)
                response.headers.update(_only(_TO_VISITOR, answer.headers))
                location = answer.headers.get("location", "")
                location = location.removeprefix(f"http://127.0.0.1:{port}")
                if location.startswith("/") and not location.startswith("//"):
                    response.headers["location"] = f"/preview/{ticket}{location}"
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
    except aiohttp.ClientError, OSError:
        if not response.prepared:
            reason = f"Nothing answers on port {port} of the sandbox."
            raise RefusedError(502, "transport_unavailable", reason) from None
        if request.transport:  # so that a cut body does not read as a whole one
            request.transport.abort()
    return response


def _only(names: tuple[str, ...], headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in names if name in headers}
