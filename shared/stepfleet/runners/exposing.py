"""Lets a run be one call of an agent's tool, with no model, under that agent's controls."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

from stepfleet.codec import encode_strict
from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.governance.governor import Governor
from stepfleet.messages import Message, ToolSpec
from stepfleet.runners.composition import specs_of
from stepfleet.runners.runner import Runner
from stepfleet.runs import InputMessage, InputToolCall, RunRequest
from stepfleet.tools.calls import call_tool
from stepfleet.tools.tool import Tool

TOOL_FAILED = "tool_failed"


class Exposing(Runner):
    def __init__(self, runner: Runner, tools: Iterable[Tool]) -> None:
        self.runner = runner
        # The caller has no fetch_artifact with which to read on.
        self.tools = {tool.name: replace(tool, spill=None) for tool in tools}

    def describe(self) -> dict[str, Any]:
        return {
            "exposes": [asdict(tool.spec) for tool in self.tools.values()],
            "children": specs_of({"agent": self.runner}),
        }

    async def execute(self, ctx: Context, input: Any) -> Any:
        match input:
            case [Message(tool_calls=[call])] if not ctx.path:
                shown = Governor.of(ctx).guardrails.marked_call(call)
                result = await call_tool(ctx.child("call"), self.tools, shown)
                if result.is_error:
                    raise RunError(TOOL_FAILED, result.content, path="call")
                return result.content
        return await self.runner.call(ctx, input)


def exposed_in(spec: Mapping[str, Any]) -> dict[str, ToolSpec]:
    """The tools of the outermost `Exposing` in a runner's spec."""
    while "exposes" not in spec:
        spec = spec["children"][0]
    return {tool["name"]: ToolSpec(**tool) for tool in spec["exposes"]}


def tool_request(agent: str, tool: str, arguments: Any) -> RunRequest:
    """Its input is a call with no result, which no route takes from a caller."""
    call = InputToolCall(id="call", name=tool, arguments=encode_strict(arguments).decode())
    message = InputMessage(role="assistant", tool_calls=[call])
    return RunRequest.model_construct(agent=agent, input=[message])
