"""The sandbox and the browser in this process, and small web servers on loopback."""

import asyncio
import threading
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import httpx
from aiohttp import web

from stepfleet.settings import Settings
from stepfleet_consumers.tool_service import listen
from tests.support.redis_server import free_port

SERVICE_TOKEN = "a service token for tests, 32+ characters"


@contextmanager
def served(opening, port=None):
    """The URL of the application that the async context manager `opening` gives."""
    loop, stack, port = asyncio.new_event_loop(), AsyncExitStack(), port or free_port()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    async def start():
        api = await stack.enter_async_context(opening)
        stack.push_async_callback(await listen(api, "127.0.0.1", port))

    try:
        asyncio.run_coroutine_threadsafe(start(), loop).result()
        yield f"http://127.0.0.1:{port}"
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)


@contextmanager
def tool_service(module, **settings):
    """A client that is signed in to the service."""
    with served(module.open_api(Settings(service_token=SERVICE_TOKEN, **settings))) as url:
        headers = {"authorization": f"Bearer {SERVICE_TOKEN}"}
        with httpx.Client(base_url=url, headers=headers, timeout=90, verify=False) as client:
            yield client


def site(handler):
    """Serves every path with `handler`."""

    @asynccontextmanager
    async def opening():
        api = web.Application()
        api.router.add_route("*", "/{path:.*}", handler)
        yield api

    return served(opening())
