"""Fetches a small document from an address in the operator's settings."""

import asyncio

import aiohttp
import httpx

from stepfleet.errors import StepfleetError
from stepfleet.outbound import Outbound, read_start

FETCH_SECONDS = 5


class FetchError(StepfleetError):
    """The message leaves out the URL, which may hold a secret."""

    def __init__(self, message: str) -> None:
        super().__init__("unreachable", message)


async def fetch_document(outbound: Outbound, url: str, limit: int) -> bytes:
    """At most `limit` bytes of it."""
    headers = {"accept": "application/json", "cache-control": "no-cache"}
    try:
        async with asyncio.timeout(FETCH_SECONDS):
            response = await outbound.send("GET", url, headers=headers, idle_seconds=FETCH_SECONDS)
            try:
                if response.status_code != 200:
                    raise FetchError(f"The server answered {response.status_code}.")
                return await read_start(response, limit)
            finally:
                await response.aclose()
    except (httpx.HTTPError, httpx.InvalidURL, aiohttp.ClientError, OSError) as error:
        raise FetchError(f"The server gave no answer ({type(error).__name__}).") from None
