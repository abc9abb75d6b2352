"""Whole runs on long threads, on many memories and with many tools, with the MiniLM model."""

import asyncio
import statistics
import time
import uuid

import aiohttp
import numpy as np

from benchmarks import servers
from stepfleet.codec import digest
from stepfleet.identity import Principal
from stepfleet.settings import Settings
from stepfleet.store import api_keys
from stepfleet.store.connection import Store
from stepfleet.store.memories import Shelf
from tests.support.embeddings_server import MINILM
from tests.support.memories import fill

RUNS = 50
MEMORIES = 100_000
WIDTH = 384
FACT = "The user is allergic to peanuts."
APP = """
from stepfleet import *

async def recalling(request):
    last = request.messages[-1]
    return last.content if last.role == "tool" else tool_call("memory_recall", query=last.content)

async def naming(request):
    return " ".join(spec.name for spec in request.tools[-20:])

verbs = "create delete list update export archive approve search copy share".split()
nouns = "invoice user ticket order report contract meeting server photo payment".split()
places = "sales billing support legal marketing research travel security warehouse payroll".split()
tools = [
    tool(lambda: "", name=f"{v}_{p}_{n}", description=f"{v} a {n} in the {p} system")
    for v in verbs for n in nouns for p in places
]
app = App()
app.add("windowed", with_session(Agent(model=mock(reply="ok")), "windowed:20"))
app.add("keeper", Agent(model=mock(respond=recalling), tools=memory_tools()))
app.add("twenty", Agent(model=mock(respond=naming), tools=tools[:20]))
app.add("thousand", Agent(model=mock(respond=naming), tools=tools, hooks=[ToolRetrieval(20)]))
"""
FILES = {"app.py": APP, "stepfleet.toml": f'embedding_model = "{MINILM}"\n'}


async def fill_with_noise(shelf):
    """Random unit vectors stand in for the filler's, which would take minutes to embed."""
    for start in range(0, MEMORIES - 1, 1000):
        await fill(shelf, [f"Note {n}" for n in range(start, min(start + 1000, MEMORIES - 1))])
    stored, slots = await shelf.open()
    mark, chance = bytes.fromhex(digest(f"{MINILM} {WIDTH}")[:16]), np.random.default_rng(0)
    for start in range(0, len(slots), 1000):
        rows = chance.normal(size=(1000, WIDTH))
        rows = (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype("<f2")
        await stored.write({start + n: mark + row.tobytes() for n, row in enumerate(rows)})
    await fill(shelf, [FACT])


async def measure(http, shelf):
    async def run(agent, input, expected="", **fields):
        began = time.perf_counter()
        body = {"agent": agent, "input": input, **fields}
        done = await (await http.post("/runs?wait=60", json=body)).json()
        assert done["status"] == "succeeded" and expected in done["output"], done
        return 1000 * (time.perf_counter() - began)

    async def report(name, agent, question, expected="", **fields):
        # No two questions are the same, so none is in the cache.
        first, *rest = [
            await run(agent, f"{question} ({uuid.uuid4().int % 10**6})", expected, **fields)
            for _ in range(RUNS + 1)
        ]
        median, worst = statistics.median(rest), statistics.quantiles(rest, n=20)[-1]
        print(f"| {name} | {first:,.0f} ms | {median:.1f} ms | {worst:.1f} ms |")

    print("| Run | First | Median | 95th percentile |\n|---|---|---|---|")
    for length in (100, 10_000):
        for _ in range(length // 100):
            said = [{"role": "user", "content": "word " * 40}] * 99
            await run("windowed", said, thread_id=f"t{length}")
    for length in (100, 10_000):
        await report(
            f"`windowed:20`, {length:,} messages", "windowed", "Hi", thread_id=f"t{length}"
        )
    food = "Which nuts make them ill?"  # scores 0.4 or more; the best random vector, about 0.2
    await fill(shelf, [FACT])
    await report("Recall, 1 memory", "keeper", food, FACT)
    await http.delete("/memories?all=true")
    await fill_with_noise(shelf)
    await report(f"Recall, {MEMORIES:,} memories", "keeper", food, FACT)
    task = "Remove that lawyers' agreement"
    await report("20 tools, no retrieval", "twenty", task)
    await report("20 of 1,000 tools", "thousand", task, "delete_legal_contract")


async def main(setup):
    async with Store(Settings(redis_url=setup["redis_url"])) as store:
        key = await api_keys.create(store, "bench", ("*",), "bench")
        shelf = Shelf(store, Principal("bench", "bench"), "memory", "keeper")
        headers = {"authorization": f"Bearer {key}"}
        async with aiohttp.ClientSession(
            setup["url"], headers=headers, raise_for_status=True
        ) as http:
            await measure(http, shelf)


if __name__ == "__main__":
    with servers.fleet("http://127.0.0.1/unused", files=FILES) as setup:
        asyncio.run(main(setup))
