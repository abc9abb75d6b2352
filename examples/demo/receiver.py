"""The customer's side of a webhook: a server that takes only what the fleet has signed."""

import asyncio
from contextlib import asynccontextmanager

from aiohttp import web

from stepfleet import WebhookError, verify_webhook


@asynccontextmanager
async def webhook_receiver(secret):
    """Gives its URL, and a queue of the events that it has verified."""
    events = asyncio.Queue()

    async def receive(request):
        try:
            events.put_nowait(verify_webhook(await request.read(), request.headers, secret))
        except WebhookError as error:
            return web.Response(status=401, text=error.message)
        return web.Response(status=204)

    runner = web.ServerRunner(web.Server(receive))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/", events
    finally:
        await runner.cleanup()
