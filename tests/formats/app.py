"""The app that the store fixtures' runs replay on. Add definitions, but change no existing one.

Every tool, consumer, callback and mock model writes a ledger entry, so a repeated step shows.
"""

import json

from stepfleet import (
    Agent,
    App,
    Conditional,
    Job,
    LLMCall,
    Loop,
    ModelError,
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

RESUMED_GATE = "resumed"
"""Closed while a fixture is recorded, and open while it is resumed."""

app = App()


@app.tool(idempotent=True)
async def get_order(ctx: ToolContext, tag: str, block: bool = False) -> str:
    note(tool="get_order", tag=tag, key=ctx.idempotency_key)
    await pass_gate(RESUMED_GATE if block else "")
    return f"saw {tag}"


@app.tool
async def pay_invoice(ctx: ToolContext, tag: str) -> str:
    note(tool="pay_invoice", tag=tag, key=ctx.idempotency_key)
    return f"paid {tag}"


@app.tool
async def charge_card(
    ctx: ToolContext, tag: str, block: bool = False, disconnect: bool = False
) -> str:
    note(tool="charge_card", tag=tag, key=ctx.idempotency_key)
    await pass_gate(RESUMED_GATE if block else "")
    if disconnect:
        raise ConnectionResetError
    return f"charged {tag}"


@app.tool
async def refund_order(tag: str) -> str:
    note(tool="refund_order", tag=tag)
    return f"refunded {tag}"


@app.tool(idempotent=True, fatal=True)
async def check_stock(tag: str) -> str:
    note(tool="check_stock", tag=tag)
    if not is_open(RESUMED_GATE):
        raise ToolError("The warehouse is unavailable.", "transport_unavailable")
    return f"stocked {tag}"


@app.tool(idempotent=True)
async def read_context(ctx: ToolContext, tag: str) -> str:
    note(tool="read_context", tag=tag)
    return ctx.context["user"]


@app.tool(idempotent=True)
async def export_rows(tag: str) -> str:
    note(tool="export_rows", tag=tag)
    return "".join(f"row {index} é\n" for index in range(150))


@app.consumer("jobs")
async def run_job(job: Job):
    note(tool="job", tag=job.arguments["tag"])
    if job.arguments["tag"] == "failed_job":
        raise ToolError("The job failed.")
    return f"did {job.arguments['tag']}"


async def respond_by_role(request):
    """Answers as whichever pattern participant `request.system` describes."""
    note(tool="model", tag="pattern")
    system, last_message = request.system, request.messages[-1]
    if "Choose the agent" in system:
        return "writer"
    if "You are a verifier" in system:
        return json.dumps({"score": 1, "critique": ""})
    if "You are a planner" in system:
        return json.dumps({"subtasks": ["first"]})
    if system == "Pay." and last_message.role == "user":
        return tool_call("pay_invoice", tag="patterns")
    if "plan_create" in system and last_message.role == "user":
        return tool_call("plan_create", title="Plan", steps=["first"])
    if "plan_create" in system and len(request.messages) == 3:
        plan_id = json.loads(last_message.content)["plan_id"]
        return tool_call("plan_update_step", plan_id=plan_id, step_id="1", status="completed")
    return "an answer"


async def respond_within_context_limit(request):
    """Refuses over 1,000 characters, except in a summary request, which has a system prompt."""
    if request.system:
        note(tool="summarize", tag="compaction", text=request.messages[-1].content)
    elif sum(len(message.content) for message in request.messages) > 1000:
        return ModelError("The request is too long.", "context_overflow")
    return "a short answer"


async def respond_with_repaired_json(request):
    """The first answer does not match the output schema."""
    note(tool="model", tag="structured")
    return '{"total": 12.5}' if len(request.messages) > 1 else '{"total": "unknown"}'


def score_thought(thought):
    note(tool="callback", tag="score")
    return len(thought)


async def wait_for_signal(ctx, input):
    return await ctx.child("documents").wait("documents", type="signal")


async def sleep_for_input_seconds(ctx, input):
    await ctx.child("pause").sleep(float(input))
    return "awake"


participant = mock(respond=respond_by_role)
app.model("participant", participant)
app.model("judge", mock(reply='{"score": 0.9}'))
app.model("summarizer", mock(reply="a short answer"))
app.model("small_context", mock(respond=respond_within_context_limit))
app.model("structured", mock(respond=respond_with_repaired_json))
app.model("unavailable", mock(reply=RuntimeError("The model is unavailable.")))

answer = LLMCall(model=participant, system="Answer.")
swarm_agents = dict.fromkeys("ab", Agent(model=participant))
python_patterns = {
    "reflection": reflection(
        model=participant, proposer_prompt="Draft.", critic_prompt="Check.", max_iterations=1
    ),
    "tot": tot(
        model=participant, thought_prompt="Think.", depth=1, branching_factor=2, score=score_thought
    ),
    "map_reduce": map_reduce(model=participant, map_prompt="Map.", split=str.split, reduce="Join."),
    "self_consistency": self_consistency(model=participant, system_prompt="Solve.", samples=2),
    "debate": debate(
        model=participant, proposer_prompt="For.", critic_prompt="Against.", judge_prompt="Judge."
    ),
    "swarm": swarm(agents=swarm_agents, route=lambda _: "a", max_handoffs=2),
    "conditional": Conditional([("nonempty", bool, answer)], otherwise=answer),
    "loop": Loop(
        Parallel({"a": answer, "b": str.upper}, merge=lambda r: r["a"]), times=2, max_seconds=3600
    ),
}
app.add("python_patterns", Sequence(python_patterns))
app.add("failing_branches", Parallel({"answer": answer, "number": int}))
app.add("signal_waiter", Recipe(wait_for_signal))
app.add("sleeper", Recipe(sleep_for_input_seconds))
