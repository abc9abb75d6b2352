"""One runner for each pattern and composition, to be run both in a script and on the fleet."""

from stepfleet import (
    Agent,
    App,
    Conditional,
    LLMCall,
    Loop,
    Parallel,
    Sequence,
    calculator,
    debate,
    map_reduce,
    mock,
    reflection,
    self_consistency,
    swarm,
    tool,
    tool_call,
    tot,
)
from tests.support.ledger import note

DOCUMENT = "The first part.\n\nThe second part.\n\nThe third part."


async def respond(request):
    last = request.messages[-1]
    if request.tools and last.role == "user":
        return tool_call(request.tools[0].name, expression="17 * 24")
    if "DONE" in request.system:
        return "DONE" if "revised" in last.content else "Too vague. NOT DONE"
    if "<critique>" in last.content:
        return "revised draft"
    if "ANSWER" in request.system:
        return "17 times 24 is 408. ANSWER: 408"
    return f"{request.system.split()[0]} ({len(request.tools)} tools): {last.content[-40:]}"


model = mock(respond=respond)


@tool(idempotent=True)
def search(expression: str) -> str:
    return f"Nothing on {expression}."


def summarise(reduce):
    return map_reduce(
        model=model,
        map_prompt="Summarise this chunk in two sentences.",
        shard_count=3,
        split=lambda text, n: text.split("\n\n")[:n],
        reduce=reduce,
    )


def reviewer():
    return reflection(
        model=model,
        proposer_prompt="Draft (or revise) an answer.",
        critic_prompt="List weaknesses. If there are none, say DONE.",
        until_critique_contains="DONE",
        max_iterations=3,
    )


def thinker(depth):
    return tot(
        model=model,
        thought_prompt="Propose one solution step.",
        depth=depth,
        branching_factor=3,
        beam_width=1,
        score=len,
    )


triage = Conditional(
    [("complex", lambda text: len(text) > 20, thinker(2))],
    otherwise=LLMCall(model=model, system="Answer."),
)

EXAMPLES = {
    "dynamic": (
        Agent(
            model=model,
            system="You are a research assistant.",
            tool_provider=lambda turn: [search] if turn.iteration == 1 else [search, calculator],
        ),
        "Look it up.",
    ),
    "classic": (
        Agent(model=model, system="You research.", tools=[search], react_mode="classic"),
        "Look it up.",
    ),
    "reflection": (reviewer(), "Explain monads in plain English."),
    "tot": (thinker(3), "What is the fastest sort for nearly-sorted data?"),
    "map_reduce": (summarise("Combine the summaries into a single report."), DOCUMENT),
    "map_reduce_by_function": (summarise(lambda results: "\n\n".join(results.values())), DOCUMENT),
    "self_consistency": (
        self_consistency(
            model=model,
            system_prompt='Solve step by step, then end with "ANSWER: <value>".',
            samples=5,
            extract=lambda response: response.split("ANSWER:")[-1].strip(),
        ),
        "What is 17 × 24?",
    ),
    "debate": (
        debate(
            model=model,
            proposer_prompt="Argue FOR the proposition.",
            critic_prompt="Argue AGAINST the previous argument.",
            judge_prompt="Read the transcript and give the final verdict.",
            rounds=2,
        ),
        "Should this PR be merged?",
    ),
    "swarm": (
        swarm(
            agents={
                "triage": Agent(model=model, system="Triage the request."),
                "billing": Agent(model=model, system="Handle billing."),
            },
            route=lambda message: "billing" if "refund" in message else "triage",
            max_handoffs=10,
        ),
        "I want a refund.",
    ),
    "research_then_write": (
        Sequence({"research": summarise("Combine them."), "write": reviewer()}),
        DOCUMENT,
    ),
    "triage_complex": (triage, "A question that takes some thought."),
    "triage_simple": (triage, "Hello."),
    "loop_of_parallel": (
        Loop(Parallel({"a": str.upper, "b": str.title}, merge=lambda r: r["a"] + r["b"]), times=2),
        "ab",
    ),
}

app = App()
for name, (runner, _) in EXAMPLES.items():
    app.add(name, runner)

inner = LLMCall(model=model, system="Answer.")
inner.on("stream.llm_end", lambda event: note(by="inner", run_id=event.run_id, path=event.path))
watched = app.add("watched", Sequence({"first": LLMCall(model=mock()), "second": inner}))
watched.on("*", lambda e: note(by="outer", run_id=e.run_id, id=e.id, type=e.type))
watched.on("*", lambda event: 1 / 0)
