"""A scripted Chat Completions server that refuses what OpenAI refuses.

The script is the last user message, made by `script(...)`: one item for each model turn. An item is
text, a `call(...)`, a list of calls, or a `turn(...)`. Any other user message is echoed. In text,
`{results}` stands for the tool results so far.
"""

import asyncio
import json
import re
import threading
import uuid
from collections import defaultdict

from aiohttp import web

from tests.support.redis_server import free_port

API_KEY = "scripted-provider-key"
FIELDS = {"model", "messages", "stream", "stream_options", "tools", "temperature", "max_tokens"}
NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def script(*turns):
    """Unique each time, so that `requests_for` finds one run's requests."""
    return json.dumps({"script": turns, "id": uuid.uuid4().hex})


def call(name, /, **arguments):
    return {"name": name, "arguments": json.dumps(arguments)}


def turn(reply, *, hold=None, hold_after_words=0, delay=0, finish=None):
    """With `hold`, the reply stops after some words until the test calls `release(hold)`."""
    return {
        "reply": reply,
        "hold": hold,
        "hold_after_words": hold_after_words,
        "delay": delay,
        "finish": finish,
    }


def refusal_of(body):
    if unknown := set(body) - FIELDS:
        return f"Unrecognized request arguments: {sorted(unknown)}"
    if not body.get("messages") or body.get("tools") == []:
        return "messages and tools must not be empty"
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    if not all(map(NAME.fullmatch, names)) or len(set(names)) < len(names):
        return f"invalid tool names: {names}"
    unanswered = set()
    for message in body["messages"]:
        calls = message.get("tool_calls", ())
        if message["role"] == "tool":
            if message.get("tool_call_id") not in unanswered:
                return "a tool message must answer a call in the message before it"
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            break
        else:
            unanswered = {each["id"] for each in calls}
        if message.get("content") is None and not calls:
            return "content must not be null"
        if any(
            len(each["id"]) > 40 or not NAME.fullmatch(each["function"]["name"]) for each in calls
        ):
            return "invalid tool call id or name"
    return f"these tool calls have no result: {unanswered}" if unanswered else None


def next_turn(messages):
    start = max(index for index, message in enumerate(messages) if message["role"] == "user")
    asked, since = messages[start]["content"], messages[start + 1 :]
    if isinstance(asked, list):  # it has images
        asked = "".join(part.get("text", "") for part in asked)
    if not asked.startswith('{"script"'):
        return turn(f"echo: {asked}")
    turns = json.loads(asked)["script"]
    item = turns[min(sum(m["role"] == "assistant" for m in since), len(turns) - 1)]
    item = item if isinstance(item, dict) and "reply" in item else turn(item)
    if isinstance(item["reply"], str):
        results = "|".join(m["content"] for m in since if m["role"] == "tool")
        item["reply"] = item["reply"].replace("{results}", results)
    return item


def deltas(reply):
    if isinstance(reply, str):
        yield from ({"content": word} for word in re.findall(r"\s*\S+\s*", reply))
        return
    for index, each in enumerate(reply if isinstance(reply, list) else [reply]):
        opening = {"name": each["name"], "arguments": ""}
        # The same ids on every turn, as some servers give.
        head = {"index": index, "id": f"call_{index}", "type": "function", "function": opening}
        yield {"tool_calls": [head]}
        for part in (each["arguments"][:5], each["arguments"][5:]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": part}}]}


class ModelServer:
    def __init__(self):
        self.requests = []
        self.holding = defaultdict(int)
        """How many replies have stopped at each hold."""
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self._released = defaultdict(asyncio.Event)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._on_loop(self._start())

    def requests_for(self, text):
        return [r for r in list(self.requests) if any(m["content"] == text for m in r["messages"])]

    def release(self, hold):
        self._loop.call_soon_threadsafe(lambda: self._released[hold].set())

    def stop(self):
        self._on_loop(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _on_loop(self, work):
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=64 << 20)
        app.router.add_post("/v1/chat/completions", self._complete)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=4096).start()

    async def _complete(self, request):
        if (sent := request.headers.get("authorization")) != f"Bearer {API_KEY}":
            return web.json_response({"error": {"message": f"Incorrect key: {sent}"}}, status=401)
        body = await request.json()
        if refusal := refusal_of(body):
            return web.json_response({"error": {"message": refusal}}, status=400)
        self.requests.append(body)
        item = next_turn(body["messages"])
        await asyncio.sleep(item["delay"])
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)

        async def send(choices, **rest):
            head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
            chunk = json.dumps({**head, "choices": choices, **rest})
            await response.write(f"data: {chunk}\n\n".encode())

        for sent, delta in enumerate(deltas(item["reply"])):
            if item["hold"] and sent == item["hold_after_words"]:
                self.holding[item["hold"]] += 1
                await self._released[item["hold"]].wait()
            await send([{"index": 0, "delta": delta, "finish_reason": None}])
        finish = item["finish"] or ("stop" if isinstance(item["reply"], str) else "tool_calls")
        if finish != "drop":
            await send([{"index": 0, "delta": {}, "finish_reason": finish}])
            await send([], usage={"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12})
            await response.write(b"data: [DONE]\n\n")
        return response
