"""Times features at one size and at ten times that, to find what grows faster than its job."""

import asyncio
import json
import sys
import time
import uuid
from contextlib import aclosing
from functools import partial
from pathlib import Path

import aiohttp
import uvloop

from benchmarks import servers
from stepfleet import Client, SyncClient

APP = """
from stepfleet import *

app = App()
INSTANT = "bench/steps1-delay0"
ROOMY = Limits(max_tool_calls=10**6, max_input_tokens=10**10, max_output_tokens=10**9)

@app.consumer("served")
async def serve(job):
    return "done"

def calling(tool, calls=lambda size: 1, turns=lambda size: 1, **arguments):
    async def respond(request):
        size, said = int(request.messages[0].content), request.messages
        asked = [tool_call(tool.name, **arguments)] * calls(size)
        return asked if len(said) <= turns(size) * (len(asked) + 1) else said[-1].content
    return Agent(model=mock(respond=respond), tools=[tool], max_iterations=10**6)

def mapping(mapper, reduce=len, **options):
    split = lambda size: [str(n) for n in range(int(size))]
    return map_reduce(model=INSTANT, mapper=mapper, split=split, reduce=reduce, **options)

fail = lambda _: 1 / 0
served, asked = app.queue_tool("served"), app.queue_tool("asked", binding="served")
for name, runner in {
    "map": mapping(LLMCall(model=INSTANT)),
    "failing": mapping(LLMCall(model=INSTANT), reduce=fail),
    "jobs": mapping(calling(served)),
    "approvals": mapping(calling(asked), concurrency=10**6),
    "stopped": mapping(Parallel({"asks": calling(asked), "fails": fail}), on_error="collect"),
    "turns": calling(served, turns=int),
    "calls": calling(calculator, calls=int, expression="1 + 1"),
    "answer": LLMCall(model=mock(respond=lambda r: "word " * (int(r.messages[0].content) // 5))),
}.items():
    app.add(name, Governed(runner, limits=ROOMY, approvals=[ApprovalRule(id="a", tools=["asked"])]))
"""
PLAIN = {"limits": {"max_input_tokens": 10**10}, "a2a": {"publish": True}}
ANSWER = "RESULT 0"


class Fleet:
    def __init__(self, setup, http, client):
        self.setup, self.http, self.client = setup, http, client
        self.maps = {}

    async def send(self, path, body=None, **headers):
        method = "GET" if body is None else "POST"
        async with self.http.request(method, path, json=body, headers=headers) as response:
            return await response.text()

    async def run(self, agent, input, status="succeeded"):
        run = json.loads(await self.send("/runs?wait=60", {"agent": agent, "input": str(input)}))
        assert run["status"] == status, run["error"]
        return run["id"]

    async def parked(self, size):
        run = await self.client.submit("approvals", str(size))
        while (await self.client.get(run.id)).status != "waiting":
            await asyncio.sleep(0.05)
        return run.id

    async def command(self, *words):
        quiet = {"stdout": asyncio.subprocess.DEVNULL, "stderr": asyncio.subprocess.DEVNULL}
        words = (sys.executable, "-m", "stepfleet_cli", *words)
        process = await asyncio.create_subprocess_exec(*words, cwd=self.setup["folder"], **quiet)
        assert await process.wait() == 0, words


# A case sets itself up, yields, and is timed from there to its end.


async def whole_run(agent, fleet, size):
    yield
    run_id = await fleet.run(agent, size)
    if agent == "map":
        fleet.maps[size] = run_id


async def decide(fleet, size):
    run_id = await fleet.parked(size)
    yield
    for approval in [each async for each in fleet.client.approvals(run_id=run_id)]:
        await fleet.client.decide(approval.id, "denied")
    assert (await fleet.client.wait(run_id)).output == size


async def cancel(fleet, size):
    run_id = await fleet.parked(size)
    yield
    await fleet.client.cancel(run_id)
    assert len((await fleet.client.wait(run_id)).approvals) == size


async def retry(fleet, size):
    run_id = await fleet.run("failing", size, "failed")
    yield
    run = await fleet.client.wait((await fleet.client.retry(run_id)).id)
    assert run.error.path == "reduce" and not run.usage.model_calls, run


async def events(way, fleet, size):
    run_id = fleet.maps[size]
    path, after = f"/runs/{run_id}/events", "0"
    yield
    if way == "sse":
        assert "run.succeeded" in await fleet.send(path, accept="text/event-stream")
    elif way == "pages":
        while after:
            after = json.loads(await fleet.send(f"{path}?after={after}&limit=100"))["next"]
    elif way == "sync":
        with SyncClient(fleet.setup["url"], fleet.setup["key"]) as client:
            assert len(await asyncio.to_thread(list, client.stream(run_id))) > size
    else:
        await fleet.command("runs", "watch", run_id)


async def large_input(way, fleet, size):
    text = "word " * (size // 5)
    said = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": text}]}
    rpc, messages = {"jsonrpc": "2.0", "id": 1}, [{"role": "user", "content": text}]
    call = {"name": "plain", "arguments": {"message": text}}
    body = {
        "/v1/chat/completions": {"model": "plain", "messages": messages},
        "/a2a/plain": {**rpc, "method": "SendMessage", "params": {"message": said}},
        "/mcp": {**rpc, "method": "tools/call", "params": call},
    }[way]
    headers = {"a2a-version": "1.0", "accept": "application/json, text/event-stream"}
    yield
    assert ANSWER in await fleet.send(way, body, **headers)


async def thread(fleet, size):
    said = [
        {"role": ("user", "assistant")[n % 2], "content": "word " * 40} for n in range(size + 1)
    ]
    first = json.loads(await fleet.send("/chat", {"manifest": "plain", "messages": said}))
    body = {"manifest": "plain", "messages": said[:1], "thread_id": first["thread_id"]}
    yield
    assert ANSWER in await fleet.send("/chat", body)


async def batch(fleet, size):
    Path(fleet.setup["folder"], f"{size}.csv").write_text("input\n" + "hello\n" * size)
    yield
    await fleet.command("run", "plain", "--inputs", f"{size}.csv")


async def manifests(fleet, size):
    for name in (f"agent-{n}" for n in range(size)):
        text = json.dumps(servers.manifest(name, "steps1-delay0"))
        Path(fleet.setup["folder"], f"agents/{name}.json").write_text(text)
    await fleet.send("/v1/models")
    yield
    for _ in range(50):
        assert f"agent-{size - 1}" in await fleet.send("/v1/models")


CASES = [
    ("A map's shards", "`/runs`", 1000, partial(whole_run, "map")),
    ("Its events, by shards", "SSE", 1000, partial(events, "sse")),
    ("The same", "Pages of 100", 1000, partial(events, "pages")),
    ("The same", "`SyncClient.stream`", 1000, partial(events, "sync")),
    ("The same", "`runs watch`", 1000, partial(events, "watch")),
    ("Shards that a retry reuses", "`Client.retry`", 500, retry),
    ("Shards that each wait for a job", "`/runs`", 200, partial(whole_run, "jobs")),
    ("Shards that each stop a waiting branch", "`/runs`", 200, partial(whole_run, "stopped")),
    ("Approvals of one run, decided in turn", "`Client.decide`", 200, decide),
    ("Approvals of a cancelled run", "`Client.cancel`", 300, cancel),
    ("Turns that each wait for a job", "`/runs`", 30, partial(whole_run, "turns")),
    ("Tool calls in one reply", "`/runs`", 300, partial(whole_run, "calls")),
    ("Messages before a turn", "`/chat`", 1000, thread),
    ("Rows of a batch", "`run --inputs`", 200, batch),
    ("Manifests", "`/v1/models`, 50 times", 50, manifests),
    ("Bytes of input", "`/v1`", 700_000, partial(large_input, "/v1/chat/completions")),
    ("The same", "A2A", 700_000, partial(large_input, "/a2a/plain")),
    ("The same", "`/mcp`", 700_000, partial(large_input, "/mcp")),
    ("Bytes of answer", "`/runs`", 700_000, partial(whole_run, "answer")),
]


async def milliseconds(case):
    async with aclosing(case):
        await anext(case)
        began = time.perf_counter()
        await anext(case, None)
        return 1000 * (time.perf_counter() - began)


async def main(setup):
    headers = {"authorization": f"Bearer {setup['key']}"}
    async with (
        aiohttp.ClientSession(setup["url"], headers=headers, raise_for_status=True) as http,
        Client(setup["url"], setup["key"]) as client,
    ):
        fleet = Fleet(setup, http, client)
        print("| Size in | Interface | N | N, ms | 10 N, ms | Ratio |\n|---|---|---|---|---|---|")
        for name, interface, size, case in CASES:
            _, small, large = [await milliseconds(case(fleet, n)) for n in (10, size, 10 * size)]
            figures = f"{size:,} | {small:,.0f} | {large:,.0f} | {large / small:.1f}"
            print(f"| {name} | {interface} | {figures} |", flush=True)


if __name__ == "__main__":
    plain = servers.manifest("plain", "steps1-delay0", **PLAIN)
    with servers.model_server() as url, servers.fleet(url, [plain], files={"app.py": APP}) as setup:
        uvloop.run(main(setup))
