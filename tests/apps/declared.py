"""The app that the manifest tests serve. Its model plays each part by the prompt that it gets."""

import json

from pydantic import BaseModel

from stepfleet import App, Sequence, mock, register_pattern, tool_call
from tests.support.ledger import note, pass_gate

app = App()


@app.tool(idempotent=True)
async def lookup(tag: str) -> str:
    note(tool="lookup", tag=tag)
    return f"found {tag}"


@app.tool
async def refund(tag: str) -> str:
    """Pay money back."""
    return f"refunded {tag}"


@app.callback
def length(thought):
    return len(thought)


@app.callback
async def slow(text):
    note(role="holding")
    await pass_gate("midway")
    return len(text)


@app.callback
def brevity(thought):
    return -len(thought)


@app.callback
def words(text):
    return text.split()


@app.callback
def joined(results):
    return " + ".join(map(str, results.values()))


@app.callback
def relay(message):
    return {"left says": "right", "right says": "done"}.get(message, "left")


async def act(request):
    """Holds at a gate if the prompt has HOLD, so that a test can kill the worker there."""
    system, last = request.system, request.messages[-1]
    if "HOLD" in system or (last.role == "tool" and "HOLD" in last.content):
        note(role="holding", system=system)
        await pass_gate("midway")
    if "Choose the agent" in system:
        return "right"
    if "You are a verifier" in system:
        return json.dumps({"score": 1 if "second try" in last.content else 0, "critique": "More."})
    if "You are a planner" in system:
        return json.dumps({"subtasks": ["first", "second"]})
    if request.tools and last.role == "user":
        if "plan_create" in system:
            return tool_call("plan_create", title="HOLD", steps=["one"])
        return "second try" if "More." in last.content else tool_call("lookup", tag="HOLD")
    if last.role == "tool" and "plan_create" in system and len(request.messages) == 3:
        return tool_call("plan_get", plan_id=json.loads(last.content)["plan_id"])
    if last.role == "tool":
        return f"read {last.content}"
    return f"{system.split()[0].lower()} says"


app.model("actor", mock(respond=act))


class RelayOptions(BaseModel):
    laps: int = 1


def build_relay(parts):
    legs = [(lap, name) for lap in range(parts.options.laps) for name in parts.sub_agents]
    return Sequence({f"{name}-{lap}": parts.sub_agents[name] for lap, name in legs})


register_pattern("relay", build_relay, "multi-agent", reads=(), options=RelayOptions)
