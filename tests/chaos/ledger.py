"""The world outside the fleet: the model, the tools' effects and the webhook receiver.

Each attempt at a step gets a receipt of its own, `step@case#serial`, and the model repeats every
receipt that it is shown. So an answer names the very attempts that it was made from.
"""

import asyncio
import json
import random
import re
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count

from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.model_server import API_KEY, refusal_of
from tests.support.redis_server import free_port

RECEIPT = re.compile(r"([a-z0-9-]+)@(case\d+)#(\w+)")
CASE = re.compile(r"case\d+")
WEBHOOK_TOKEN = "the-receivers-own-token"


@dataclass(slots=True)
class Attempt:
    serial: str
    process: str
    time: float
    key: str = ""
    run_id: str = ""
    text: str = ""


@dataclass(slots=True)
class Hook:
    id: str
    type: str
    data: dict
    taken: bool


class Ledger:
    def __init__(self, seed):
        self.attempts = defaultdict(lambda: defaultdict(list))
        """By case and step."""
        self.used = defaultdict(dict)
        """By case and step: when each serial was first seen in use, so known to be recorded."""
        self.hooks = defaultdict(list)
        self.refused = []
        self.in_flight = Counter()
        self.webhook_secret = ""
        self.url = f"http://127.0.0.1:{free_port()}"
        self._serials = count(1)
        self._chance = random.Random(seed)

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/{process}/chat/completions", self._complete)
        app.router.add_post("/{process}/tools/{tool}", self._tool)
        app.router.add_post("/hooks/{case}", self._receive)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        port = int(self.url.rpartition(":")[2])
        await web.TCPSite(self._runner, "127.0.0.1", port, backlog=4096).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def note_use(self, text):
        for step, case, serial in RECEIPT.findall(text):
            self.used[case].setdefault(step, {}).setdefault(serial, time.monotonic())

    @contextmanager
    def _attempt(self, request, case, step, **more):
        process = request.match_info["process"]
        attempt = Attempt(str(next(self._serials)), process, time.monotonic(), **more)
        self.attempts[case][step].append(attempt)
        self.in_flight[process] += 1
        try:
            yield attempt, f"{step}@{case}#{attempt.serial}"
        finally:
            self.in_flight[process] -= 1

    async def _work(self):
        slow = self._chance.random() < 0.1
        await asyncio.sleep(self._chance.uniform(1, 2) if slow else self._chance.uniform(0, 0.3))

    async def _tool(self, request):
        body, tool = await request.json(), request.match_info["tool"]
        self.note_use(by := body.pop("by"))
        with self._attempt(request, CASE.search(by)[0], tool, **body) as (_, receipt):
            await self._work()
        return web.Response(text=receipt)

    async def _complete(self, request):
        body = await request.json()
        known = request.headers.get("authorization") == f"Bearer {API_KEY}"
        if refusal := refusal_of(body) if known else "wrong key":
            self.refused.append(f"The model refused a request: {refusal}")
            return web.json_response({"error": {"message": refusal}}, status=400)
        messages = body["messages"]
        asked = next(m["content"] for m in reversed(messages) if m["role"] == "user")
        case, shown = CASE.search(asked)[0], _receipts_in(messages)
        self.note_use(" ".join(shown))
        calling = "tools" in body and messages[-1]["role"] == "user"
        role = messages[0]["content"].split()[0]
        step = "plan" if calling else f"map-{asked[-1]}" if role == "map" else role
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with self._attempt(request, case, step) as (attempt, receipt), suppress(ConnectionError):
            if calling:
                start, end = {"role": "assistant"}, _calls(body["tools"], receipt)
            else:
                attempt.text = " ".join([*shown, receipt])
                start, end = {"content": attempt.text[:5]}, {"content": attempt.text[5:]}
            await response.prepare(request)
            await response.write(_chunk(start))
            await self._work()
            finish = "tool_calls" if calling else "stop"
            await response.write(_chunk(end) + _chunk({}, finish) + b"data: [DONE]\n\n")
        return response

    async def _receive(self, request):
        body = await request.read()
        try:
            event = Webhook(self.webhook_secret).verify(body, dict(request.headers))
        except WebhookVerificationError as error:
            self.refused.append(f"The receiver refused a webhook: {error}")
            return web.Response(status=401)
        if request.headers.get("authorization") != f"Bearer {WEBHOOK_TOKEN}":
            self.refused.append("A webhook came without its token.")
        await asyncio.sleep(self._chance.uniform(0, 0.1))
        taken = self._chance.random() >= 0.05
        hook = Hook(request.headers["webhook-id"], event["type"], event["data"], taken)
        self.hooks[request.match_info["case"]].append(hook)
        return web.Response(status=204 if taken else 503)


def _receipts_in(messages):
    """A tool's error stands as a receipt whose serial is the error's code."""
    texts, calls = [], {}
    for message in messages:
        for each in message.get("tool_calls", ()):
            calls[each["id"]] = each["function"]
            texts.append(each["function"]["arguments"])
        content = message.get("content") or ""
        if message["role"] == "tool" and not RECEIPT.fullmatch(content):
            call = calls[message["tool_call_id"]]
            tool, case = call["name"], CASE.search(call["arguments"])[0]
            code = re.match(r"\[?([\w ]*)", content)[1].replace(" ", "_")
            content = f"{tool}@{case}#{code or 'empty'}"
        texts.append(content)
    return list(dict.fromkeys(found[0] for found in RECEIPT.finditer(" ".join(texts))))


def _calls(tools, receipt):
    arguments = json.dumps({"by": receipt})
    calls = [
        {
            "index": index,
            "id": f"call_{index}",
            "type": "function",
            "function": {"name": tool["function"]["name"], "arguments": arguments},
        }
        for index, tool in enumerate(tools)
    ]
    return {"tool_calls": calls}


def _chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "c", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}
    if finish:
        chunk["usage"] = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}
    return f"data: {json.dumps(chunk)}\n\n".encode()
