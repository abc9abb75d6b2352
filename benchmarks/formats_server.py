"""A scripted server for the three formats, which replays events that it encoded at the start.

    python -m benchmarks.formats_server PORT

The address starts with the script: `/steps50` calls `calculator` 49 times before it answers, and
`/tokens500` answers with 500 tokens, 5 ms apart.
"""

import asyncio
import json
import sys
from functools import cache, partial

import uvloop
from aiohttp import web

from tests.support.provider_formats import FORMATS, Says

TOKEN = "word"
CALL = {"name": "calculator", "arguments": '{"expression":"20+22"}'}


@cache
def frames(format, tokens):
    says = Says(TOKEN * tokens) if tokens else Says(calls=[CALL])
    events = format.events(says, {"model": "gpt-6-luna"})
    return [*(f"data: {json.dumps(e)}\n\n".encode() for e in events), format.ending.encode()]


async def answer(format, request):
    body, number = await request.read(), int(request.match_info["number"])
    if request.match_info["script"] == "steps":
        tokens = 0 if body.count(b"20+22") < number - 1 else 1
        return web.Response(body=b"".join(frames(format, tokens)), content_type="text/event-stream")
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for frame in frames(format, number):
        await response.write(frame)
        if TOKEN.encode() in frame:
            await asyncio.sleep(0.005)
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=64 << 20)
    for each in FORMATS.values():
        app.router.add_post(r"/{script:[a-z]+}{number:\d+}" + each.path, partial(answer, each))
    options = {"access_log": None, "print": None, "loop": uvloop.new_event_loop()}
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), **options)
