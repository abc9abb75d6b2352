"""The app that most fleet tests serve."""

import time
from functools import partial

from stepfleet import Agent, App, Runner, ToolContext, calculator, gather
from tests.support.ledger import is_open, note, pass_gate

app = App()


@app.tool(idempotent=True)
async def lookup(ctx: ToolContext, tag: str, gate: str = "") -> str:
    note(tool="lookup", tag=tag, key=ctx.idempotency_key)
    await pass_gate(gate)
    return f"found {tag}"


@app.tool
def pay(ctx: ToolContext, tag: str, gate: str = "", seconds: float = 0) -> str:
    note(tool="pay", tag=tag, key=ctx.idempotency_key, tenant=ctx.tenant, run_id=ctx.run_id)
    time.sleep(seconds)
    while not is_open(gate):
        time.sleep(0.02)
    return f"paid {tag}"


@app.tool(idempotent=True)
async def block_the_loop(seconds: float, only_once: bool = False) -> str:
    note(tool="block_the_loop")
    if not (only_once and is_open("second-attempt")):
        time.sleep(seconds)
    return "unblocked"


@app.tool
async def send(tag: str, lost_until: str) -> str:
    if not is_open(lost_until):
        raise ConnectionResetError
    return "sent"


class WaitsForSignals(Runner):
    async def execute(self, ctx, input):
        waits = [partial(ctx.child(name).wait, name, type="test") for name in input.split()]
        return await gather(ctx, waits)


class Sleeps(Runner):
    async def execute(self, ctx, input):
        await ctx.child("nap").sleep(float(input))
        return "awake"


tools = [lookup, pay, block_the_loop, calculator]
app.add("helper", Agent(model="test/scripted", tools=tools, max_iterations=300))
app.add("waits", WaitsForSignals())
app.add("sleeps", Sleeps())
