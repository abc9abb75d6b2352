"""Agents of each shape that the console draws. Their models are scripted."""

from stepfleet import (
    Agent,
    App,
    LLMCall,
    Parallel,
    Sequence,
    ToolError,
    map_reduce,
    mock,
    with_fallback,
)
from stepfleet.models.failures import ModelError
from stepfleet.models.request import Reply
from tests.support.ledger import is_open, note, pass_gate

app = App()


@app.tool(idempotent=True)
async def lookup(tag: str, gate: str = "") -> str:
    await pass_gate(gate)
    return f"found {tag}"


@app.tool
def refund(order_id: int, amount: float) -> str:
    note(tool="refund", order_id=order_id, amount=amount)
    return f"Refunded {amount} for {order_id}."


@app.tool
def pay(fails_until: str) -> str:
    if not is_open(fails_until):
        raise ToolError("The bank is down.", "provider_error")
    return "paid"


async def summarise(request):
    shard = request.messages[-1].content
    if "spoilt" in shard:
        raise RuntimeError("This shard is spoilt.")
    return Reply(f"About {shard[-20:]}", input_tokens=100, output_tokens=10, cost_usd=0.001)


def shards(count):
    return ["spoilt" if number == 777 else f"part {number}" for number in range(int(count))]


summary = LLMCall(model=mock(respond=summarise), system="Summarise.")
app.add("helper", Agent(model="test/scripted", system="Be helpful.", tools=[lookup, pay]))
app.add("shards", map_reduce(split=shards, mapper=summary, reduce=len, on_error="collect"))
app.add(
    "review",
    Sequence({"draft": summary, "checks": Parallel({"legal": summary, "style": summary})}),
)
backed_up = with_fallback(mock(reply=ModelError("Down.")), mock())
app.add("backed-up", Sequence({"ask": LLMCall(model=backed_up), "count": len}))
