"""How long a chat run takes behind 5,000 queued batch runs, beside 10,000 parked ones."""

import asyncio
import statistics
import time

import aiohttp

from benchmarks import servers

PARKED, QUEUED, RUNNING, CHATS = 10_000, 5000, 900, 50
APP = """
import asyncio

from stepfleet import Agent, App, Runner, mock, tool_call

app = App()


@app.tool(idempotent=True)
async def work() -> str:
    await asyncio.sleep(1)
    return "more"


class Parks(Runner):
    async def execute(self, ctx, input):
        await ctx.child("nap").sleep(3600)


app.add("parks", Parks())
app.add("chat", Agent(model=mock(respond=lambda request: "done")))
endless = mock(respond=lambda request: tool_call("work"))
app.add("batch", Agent(model=endless, tools=[work], max_iterations=1000))
"""


async def measure(http):
    async def submit(agent, query="", **fields):
        answer = await http.post(f"/runs{query}", json={"agent": agent, "input": "go", **fields})
        return await answer.json()

    async def submit_many(count, agent):
        await asyncio.gather(*(submit(agent, priority="batch") for _ in range(count)))

    async def report(name):
        found = []
        for _ in range(CHATS):
            began = time.perf_counter()
            run = await submit("chat", "?wait=60")
            found.append(1000 * (time.perf_counter() - began))
            assert run["output"] == "done", run
        print(f"| {name} | {statistics.median(found):.0f} ms | {max(found):.0f} ms |")

    print("| Fleet | Median | Slowest |\n|---|---|---|")
    await report("Idle")
    await submit_many(PARKED, "parks")
    while (await (await http.get("/runs?status=queued&limit=1")).json())["items"]:
        await asyncio.sleep(0.1)
    await submit_many(RUNNING + QUEUED, "batch")
    await report("With the backlog")
    counts = (await (await http.get("/fleet")).json())["tenant"]["runs"]
    assert (counts["waiting"], counts["queued"], counts["running"]) == (PARKED, QUEUED, RUNNING), (
        counts
    )


async def main(setup):
    headers = {"authorization": f"Bearer {setup['key']}"}
    async with aiohttp.ClientSession(setup["url"], headers=headers, raise_for_status=True) as http:
        await measure(http)


if __name__ == "__main__":
    with servers.fleet("http://127.0.0.1/unused", files={"app.py": APP}) as setup:
        asyncio.run(main(setup))
