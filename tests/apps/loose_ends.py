"""The app of the tests of jobs whose results their runs never take."""

import asyncio
import json

from stepfleet import Agent, App, Job, Runner
from stepfleet.errors import RunError
from tests.support.ledger import note

app = App()


@app.consumer("pay")
async def pay(job: Job):
    note(tag=job.arguments["tag"])
    if job.arguments.get("hang"):
        try:
            await asyncio.Event().wait()
        finally:
            note(stopped=job.arguments["tag"])
    raise ConnectionResetError("the bank hung up")


tools = [
    app.queue_tool("pay"),
    app.queue_tool("look", binding="pay", idempotent=True),
    app.queue_tool("render"),
    app.queue_tool("vital", binding="render", fatal=True),
    app.queue_tool("later", binding="render", wait=False),
]
helper = app.add("helper", Agent(model="test/scripted", tools=tools))


class GoesOn(Runner):
    """Outlives the failure of its first part."""

    async def execute(self, ctx, input):
        first, second = json.loads(input)
        try:
            return await helper.call(ctx.child("first"), first)
        except RunError:
            return await helper.call(ctx.child("second"), second)


app.add("goes-on", GoesOn())
