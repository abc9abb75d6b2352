"""The agents of a chaos run. Each effect is a request to the ledger, which gives its result."""

import os

import aiohttp

from stepfleet import Agent, App, Job, LLMCall, Parallel, Sequence, ToolContext, debate, map_reduce

MODEL = "test/scripted"

app = App()


async def effect(tool, by, call):
    url = f"{os.environ['LEDGER_URL']}/tools/{tool}"
    body = {"by": by, "key": call.idempotency_key, "run_id": call.run_id}
    async with aiohttp.request("POST", url, json=body, raise_for_status=True) as response:
        return await response.text()


@app.tool(idempotent=True)
async def lookup(ctx: ToolContext, by: str) -> str:
    return await effect("lookup", by, ctx)


@app.tool
async def pay(ctx: ToolContext, by: str) -> str:
    return await effect("pay", by, ctx)


@app.tool
async def refund(ctx: ToolContext, by: str) -> str:
    return await effect("refund", by, ctx)


async def serve(job: Job):
    return await effect(job.tool, job.arguments["by"], job)


app.consumer("crawl", idempotent=True, concurrency=32)(serve)
app.consumer("ship", idempotent=False, concurrency=32)(serve)


def desk(*tools):
    return Agent(model=MODEL, system="desk", tools=tools)


def writer(name):
    return LLMCall(model=MODEL, system=name)


sides = Parallel({"a": writer("left"), "b": writer("right")}, merge=lambda r: " ".join(r.values()))

app.add("tools", desk(lookup, pay))
app.add("jobs", desk(app.queue_tool("crawl"), app.queue_tool("ship")))
app.add("thread", desk(lookup))
app.add("pipeline", Sequence({"draft": writer("draft"), "sides": sides, "desk": desk(pay)}))
app.add(
    "map_reduce",
    map_reduce(
        model=MODEL,
        map_prompt="map",
        split=lambda text: [f"{text} part{n}" for n in range(3)],
        reduce="reduce",
    ),
)
app.add(
    "debate",
    debate(model=MODEL, proposer_prompt="pro", critic_prompt="con", judge_prompt="judge", rounds=1),
)
