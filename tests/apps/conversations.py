"""Agents and other runners, for tests of threads."""

from stepfleet import Agent, App, Runner, ToolContext
from tests.apps.basic import WaitsForSignals, lookup, pay
from tests.support.ledger import note

app = App()


@app.tool(idempotent=True)
async def whoami(ctx: ToolContext) -> str:
    note(tool="whoami", run_id=ctx.run_id, thread_id=ctx.thread_id, context=ctx.context)
    return repr(ctx)


@app.consumer("render")
def render(job):
    return "rendered"


class Shouts(Runner):
    async def execute(self, ctx, input):
        return {"shouted": (await helper.call(ctx.child("inner"), input)).upper()}


helper = Agent(model="test/scripted", tools=[lookup, pay, whoami, app.queue_tool("render")])
app.add("helper", helper)
app.add("shouts", Shouts())
app.add("waits", WaitsForSignals())
