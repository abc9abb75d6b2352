"""The app of the tests of governance."""

from stepfleet import Agent, App, Governed, Job, Parallel, Recipe, Reply, RunError, mock, tool_call
from tests.support.ledger import note, pass_gate

app = App()


@app.tool(idempotent=True)
async def look(tag: str, text: str = "") -> str:
    note(tool="look", tag=tag)
    return f"saw {tag}{text.replace(' at ', '@')}"


@app.tool
async def pay(tag: str, amount: float = 100, memo: str = "") -> str:
    note(tool="pay", tag=tag, amount=amount)
    return f"paid {amount:g}"


@app.consumer("jobs")
async def work(job: Job):
    note(tool=job.tool, tag=job.arguments.get("tag"))
    await pass_gate(job.arguments.get("gate"))
    return job.arguments.get("text", "").replace(" at ", "@")


def judge(request):
    return '{"score": 0.1}' if "nonsense" in request.messages[0].content else '{"score": 0.9}'


app.model("judge", mock(respond=judge))

again = Reply("so far", (tool_call("look", tag="loop"),), cost_usd=0.01)
endless = Agent(model=mock(reply=again), tools=[look], max_iterations=1000)
app.add("endless", endless)
app.add("capped", Governed(Parallel({"a": endless, "b": endless}), limits={"max_cost_usd": 0.1}))


def payer(request):
    last = request.messages[-1]
    return last.content if last.role == "tool" else tool_call("pay", tag="deep")


app.model("payer", mock(respond=payer))
app.model("indiscreet", mock(reply="write to ann@example.com"))


async def stumble(ctx, where):
    address = "@".join(["lost", "example.org"])

    async def refuse():
        raise RunError("refused", f"Not {address}", details={"to": [address]})

    if where == "step":
        await ctx.step("refusal", refuse)
    elif where == "runner":
        await refuse()
    elif where == "fail_run":
        ctx.fail_run("refused", f"Not {address}")
    raise KeyError(address)


clumsy = Governed(Recipe(stumble), guardrails={"providers": ["pii"]})
app.add("clumsy", clumsy)
app.add("clumsy-parts", Parallel({"a": clumsy, "b": clumsy}))
