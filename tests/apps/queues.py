"""The app of the tests of queue tools."""

import asyncio
import time

from stepfleet import Agent, App, Job, ToolError
from tests.support.ledger import is_open, note, pass_gate

app = App()


def start(job):
    tag, gate = job.arguments["tag"], job.arguments.get("gate")
    note(binding=job.tool, tag=tag, key=job.idempotency_key, attempt=job.attempt)
    return tag, gate


@app.consumer("crawl", idempotent=True)
async def crawl(job: Job):
    tag, gate = start(job)
    try:
        await pass_gate(gate)
    except asyncio.CancelledError:
        note(stopped=tag)
        raise
    time.sleep(job.arguments.get("block", 0))
    return {"crawled": tag}


@app.consumer("ship", concurrency=2)
def ship(job: Job):
    tag, gate = start(job)
    while not (is_open(gate) or job.closed.is_set()):
        time.sleep(0.02)
    match tag:
        case "raises":
            raise KeyError("no such parcel")
        case "exits":
            raise SystemExit(3)
        case "refuses":
            raise ToolError("Slow down.", "rate_limited")
        case "miscodes":
            raise ToolError("No such parcel.", "Not found")
        case "huge":
            return "x" * 300_000
    return f"shipped {tag}"


tagged = {"type": "object", "properties": {"tag": {"type": "string"}}, "required": ["tag"]}
tools = [
    app.queue_tool("crawl", args_schema=tagged),
    app.queue_tool("ship"),
    app.queue_tool("hurry", binding="ship", deadline=1.5),
]
app.add("helper", Agent(model="test/scripted", tools=tools))
