"""Runners that fail until a test opens a gate, and compositions for threads and queue tools."""

import json

from stepfleet import (
    Agent,
    App,
    Job,
    LLMCall,
    Parallel,
    Recipe,
    Sequence,
    ToolContext,
    ToolError,
    debate,
    map_reduce,
    mock,
    reflection,
    self_consistency,
    swarm,
    tool_call,
    tot,
)
from tests.support.ledger import is_open, note, pass_gate

app = App()


@app.tool
def pay(ctx: ToolContext, tag: str, fails_until: str = "", code: str = "provider_error") -> str:
    note(tool="pay", tag=tag, key=ctx.idempotency_key)
    if not is_open(fails_until):
        raise ToolError("The bank is down.", code)
    return f"paid {tag}"


@app.consumer("crawl")
async def crawl(job: Job):
    note(tool="crawl", tag=job.arguments["tag"], key=job.idempotency_key)
    await pass_gate(job.arguments.get("gate"))
    return "crawled"


async def follow_the_plan(request):
    """The last user message lists calls. Each is made until it works, or has failed twice."""
    asked = max(n for n, message in enumerate(request.messages) if message.role == "user")
    plan = json.loads(request.messages[asked].content)
    results = [message for message in request.messages[asked:] if message.role == "tool"]
    done = failures = 0
    for result in results:
        failures = failures + 1 if result.is_error else 0
        if failures != 1:
            done, failures = done + 1, 0
    if done < len(plan["calls"]):
        name, arguments = plan["calls"][done]
        return tool_call(name, **arguments)
    if not is_open(plan.get("fails_until")):
        raise RuntimeError("The model is down.")
    return " | ".join(result.content for result in results)


clerk = Agent(
    model=mock(respond=follow_the_plan),
    system="Be a clerk.",
    tools=[pay, app.queue_tool("crawl"), app.queue_tool("later", binding="crawl", wait=False)],
)
app.add("clerk", clerk)
app.add("branches", Parallel({"slow": clerk, "quick": Sequence({"a": len, "b": str})}))


async def read_or_count(request):
    text = request.messages[-1].content
    if request.system == "count":
        errors = text.count('{"error"')
        return f"{text.count('</shard-') - errors} results, {errors} errors"
    if text.startswith("bad") and not is_open("shards"):
        raise RuntimeError("unreadable")
    return text


shards = {"map_prompt": "read", "reduce": "count", "split": str.split, "on_error": "collect"}
app.add("shards", map_reduce(model=mock(respond=read_or_count), **shards))


async def count_tools(request):
    return f"{len(request.tools)} tools"


def unlocked_by_any_result(turn):
    return [pay] if any(message.role == "tool" for message in turn.messages) else []


app.add("guarded", Agent(model=mock(respond=count_tools), tool_provider=unlocked_by_any_result))


async def report(request):
    return request.messages[-1].content if is_open("report") else RuntimeError("down")


app.add("report", LLMCall(model=mock(respond=report)))


def fickle(text):
    return "new" if is_open("fickle") else 1 / 0


async def own_step(ctx, results):
    async def action():
        note(step=ctx.path)
        return str(results)

    return await ctx.step("own", action)


both = Parallel({"own": Recipe(own_step), "fickle": fickle}, on_error="collect")
app.add("custom", Sequence({"before": Recipe(own_step), "both": both, "after": Recipe(own_step)}))

M = mock(reply="An answer.")
PATTERNS = {
    "reflection": reflection(model=M, proposer_prompt="p", critic_prompt="c", max_iterations=2),
    "tot": tot(model=M, thought_prompt="t", depth=2, branching_factor=2, score=len),
    "map_reduce": map_reduce(model=M, mapper=str.strip, split=str.splitlines, reduce="r"),
    "self_consistency": self_consistency(model=M, system_prompt="s", samples=2),
    "debate": debate(model=M, proposer_prompt="p", critic_prompt="c", judge_prompt="j"),
    "swarm": swarm(agents=dict.fromkeys("ab", Agent(model=M)), route=lambda _: "a", max_handoffs=2),
}
app.add("plain", LLMCall(model=M))
for name, runner in PATTERNS.items():
    app.add(name, runner)
