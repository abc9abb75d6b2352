"""One request to a service or a peer, whose failure tells whether it may have had an effect."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from stepfleet.addresses import BlockedAddressError
from stepfleet.errors import ToolError

if TYPE_CHECKING:
    from stepfleet.outbound import Outbound

REFUSALS = {403: "permission_denied", 429: "rate_limited", 503: "transport_unavailable"}
"""The error's code, by the status of an answer that says that nothing was done."""
MIN_REDACTED_CHARS = 12
"""A shorter token could be an ordinary word of an answer."""


class UnclearError(ToolError):
    """The other side may have acted on the request."""


async def exchange(
    outbound: Outbound,
    url: str,
    headers: Mapping[str, str],
    body: bytes,
    token: str | None,
    party: str,
    max_bytes: int,
    *,
    method: str = "POST",
    seconds: float | None = None,
) -> tuple[int, bytes]:
    """The answer's status and body. `party` is what messages call the other side."""
    import aiohttp  # slow to load, and a gateway imports this only to check manifests

    from stepfleet.outbound import CONNECT_SECONDS

    if token:
        headers = {**headers, "authorization": f"Bearer {token}"}
    timeout = aiohttp.ClientTimeout(seconds, sock_connect=CONNECT_SECONDS)
    answer = bytearray()
    try:
        async with outbound.session.request(
            method, url, data=body or None, headers=headers, timeout=timeout, allow_redirects=False
        ) as response:
            async for chunk in response.content.iter_any():
                answer += chunk
                if len(answer) > max_bytes:
                    reason = f"The {party}'s answer is over {max_bytes} bytes."
                    raise UnclearError(reason, "resource_limit")
    except BlockedAddressError as error:
        raise ToolError(error.message, "permission_denied") from None
    except aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError:
        reason = f"The {party} cannot be reached. Nothing ran."
        raise ToolError(reason, "transport_unavailable") from None
    except aiohttp.ClientError, TimeoutError:
        raise UnclearError(f"The {party}'s answer did not come.", "transport_unavailable") from None
    if token and len(token) >= MIN_REDACTED_CHARS:  # it may repeat what it was sent
        answer = answer.replace(token.encode(), b"[redacted]")
    return response.status, bytes(answer)
