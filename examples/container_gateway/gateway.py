"""A container gateway: each call runs `IMAGE TOOL` once, with the arguments as JSON on its input.

GATEWAY_TOKEN=... GATEWAY_IMAGES=acme/tools:1 python gateway.py 8300
"""

import asyncio
import hmac
import json
import os
import re
import sys
import uuid
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress

from aiohttp import web

TOKEN = os.environ["GATEWAY_TOKEN"]
IMAGES = os.environ["GATEWAY_IMAGES"].split(",")
ENGINE = os.environ.get("GATEWAY_ENGINE", "docker")

CONFINED = "--network=none --read-only --cap-drop=ALL --memory=512m --pids-limit=128"
MAX_OUTPUT_BYTES = 4 << 20


def problem(status, code, detail):
    return web.json_response({"code": code, "detail": detail}, status=status)


async def call(request):
    sent = request.headers.get("authorization", "").encode(errors="replace")
    if not hmac.compare_digest(sent, f"Bearer {TOKEN}".encode()):
        return problem(401, "permission_denied", "The token is wrong.")
    try:
        body = await request.json()
        image, tool, arguments = body["image"], body["tool"], body["arguments"]
    except ValueError, KeyError, TypeError:
        return problem(422, "invalid_arguments", "Send JSON with image, tool and arguments.")
    if image not in IMAGES or not re.fullmatch(r"\w[\w-]*", str(tool)):
        return problem(403, "permission_denied", "This gateway does not run that image or tool.")
    try:
        return web.json_response(await run(image, tool, json.dumps(arguments).encode()))
    except OverflowError:
        return problem(422, "resource_limit", f"It printed over {MAX_OUTPUT_BYTES} bytes.")


async def run(image, tool, arguments):
    name = f"tool-{uuid.uuid4().hex}"
    command = [ENGINE, "run", "--rm", "-i", f"--name={name}", *CONFINED.split(), image, tool]
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    try:
        process.stdin.write(arguments)
        process.stdin.close()
        content, stderr = await asyncio.gather(read(process.stdout), read(process.stderr))
        return {"content": content, "stderr": stderr, "exit_code": await process.wait()}
    except BaseException:  # too much output, or the worker hung up at its timeout
        with suppress(ProcessLookupError):
            process.kill()
        await asyncio.create_subprocess_exec(ENGINE, "rm", "-f", name, stdout=DEVNULL)
        raise


async def read(stream):
    try:
        await stream.readexactly(MAX_OUTPUT_BYTES + 1)
    except asyncio.IncompleteReadError as ended:
        return ended.partial.decode(errors="replace")
    raise OverflowError


if __name__ == "__main__":
    api = web.Application()
    api.router.add_post("/run", call)
    web.run_app(api, host="127.0.0.1", port=int(sys.argv[1]), handler_cancellation=True)
