"""A scripted provider that speaks all three formats, and refuses what the real ones refuse.

A model's name picks its script: `server.model(kind, *replies)` gives a `provider/model` name. A
reply is text, `Says`, `Fails` or `Raw`; the last one repeats. Every request is checked against the
official SDK's parameter types, and every `Says` against its event types.
"""

import asyncio
import json
import threading
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass, field

from aiohttp import web

from tests.support.model_server import API_KEY
from tests.support.provider_formats import FORMATS, Says, stream
from tests.support.redis_server import free_port
from tests.support.sdk_types import conform

KINDS = list(FORMATS)


@dataclass
class Fails:
    status: int
    message: str = "It went wrong"
    headers: dict = field(default_factory=dict)
    code: str | None = None


@dataclass
class Raw:
    """Bytes that no SDK would accept, as compatible servers send them."""

    body: bytes
    content_type: str = "text/event-stream"
    then_hang: bool = False


def frames(*events):
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


class ProviderServer:
    def __init__(self):
        self.url = f"http://127.0.0.1:{free_port()}"
        self.lenient = set()
        """The ids of models that take fields which the SDK does not know."""
        self._scripts = {}
        self._seen = defaultdict(list)
        self._times = defaultdict(list)
        self._in_flight = defaultdict(int)
        self._peak = defaultdict(int)
        for format in FORMATS.values():  # slow imports, which must not hold up a first request
            format.request_type()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    def provider(self, kind, **options):
        return {"kind": kind, "base_url": f"{self.url}/v1", "api_key_env": "TEST_KEY", **options}

    def model(self, provider, *replies, id=None):
        id = id or uuid.uuid4().hex[:8]
        self._scripts[id] = [Says(each) if isinstance(each, str) else each for each in replies]
        for record in (self._seen, self._times, self._peak):
            record.pop(id, None)
        return f"{provider}/{id}"

    def requests(self, model):
        return self._seen[model.partition("/")[2]]

    def times(self, model):
        return self._times[model.partition("/")[2]]

    def most_at_once(self, model):
        return self._peak[model.partition("/")[2]]

    def stop(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _start(self):
        app = web.Application(client_max_size=64 << 20)
        for format in FORMATS.values():
            app.router.add_post(format.path, self._answer)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", int(self.url.rpartition(":")[2])).start()

    async def _answer(self, request):
        format = next(each for each in FORMATS.values() if each.path == request.path)
        body, arrived = await request.json(), time.monotonic()
        id = body["model"]
        if (sent := format.key(request.headers)) != API_KEY:
            return _failure(format, Fails(401, f"Incorrect API key provided: {sent}"))
        if id not in self._scripts:
            return _failure(format, Fails(404, f"The model {id} does not exist"))
        try:
            if id not in self.lenient:
                conform(body, format.request_type())
            format.check(body)
        except AssertionError as error:
            return _failure(format, Fails(400, f"Refused: {error}"))
        script = self._scripts[id]
        reply = script[min(len(self._seen[id]), len(script) - 1)]
        self._seen[id].append(body)
        self._times[id].append(arrived)
        if isinstance(reply, Fails):
            return _failure(format, reply)
        if isinstance(reply, Says):
            self._in_flight[id] += 1
            self._peak[id] = max(self._peak[id], self._in_flight[id])
            try:
                await asyncio.sleep(reply.delay)
            finally:
                self._in_flight[id] -= 1
            reply = Raw(stream(format, reply, body))
        response = web.StreamResponse(headers={"content-type": reply.content_type})
        await response.prepare(request)
        await response.write(reply.body)
        if reply.then_hang:
            await asyncio.sleep(60)
        return response


def _failure(format, fails):
    body = format.error(fails.message, fails.code)
    return web.json_response(body, status=fails.status, headers=fails.headers)
