"""Makes the tool calls that a model asked for. Every call, whatever its origin, passes here.

A call is admitted; dispatched and waited for, if its executor is deferred; executed; screened;
recorded; and then reviewed, if a judge covers it.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from pydantic_core import from_json

from stepfleet.codec import digest
from stepfleet.engine.branches import gather
from stepfleet.engine.context import Context, Once
from stepfleet.engine.journal import Announce
from stepfleet.errors import RunError, ToolError, suggest
from stepfleet.messages import Message, ToolCall
from stepfleet.tools.deferred import DeferredExecutor
from stepfleet.tools.gate import DENIALS, Admitted, DeniedError, Gate, unforged, validate
from stepfleet.tools.results import DO_NOT_RETRY, as_result, attempt
from stepfleet.tools.review import reviewed
from stepfleet.tools.tool import Tool, ToolResult

_TOOL_END = Announce("stream.tool_end")
_DISPATCH = "dispatch"
_NOT_FATAL = ("invalid_arguments", *DENIALS)
_CUT_OFF = ToolResult.failure(
    "invalid_arguments",
    "Your reply was cut off at its token limit (max_tokens), so none of its calls was run. "
    "Make fewer or shorter calls.",
)

Plan = ToolResult | tuple[Callable[[], Awaitable[Any]], Admitted]
"""A call's result if that is already settled, or else the work that will give it."""


async def call_tools(
    ctx: Context,
    offered: Mapping[str, Tool],
    calls: Sequence[ToolCall],
    *,
    parallel: bool = True,
    cut_off: bool = False,
) -> list[Message]:
    """One result for each call, in the order of the calls. None runs if they were `cut_off`."""
    branches = [
        partial(call_tool, ctx.child(f"call-{index}"), offered, call, cut_off)
        for index, call in enumerate(calls)
    ]
    return await gather(ctx, branches, None if parallel else 1)


async def call_tool(
    ctx: Context, offered: Mapping[str, Tool], call: ToolCall, cut_off: bool = False
) -> Message:
    """Whatever goes wrong becomes a result that the model can act on, unless the tool is fatal."""
    tool = offered.get(call.name)
    gate: Gate | None = ctx.inherited.get(Gate)
    judged = gate is not None and gate.reviews(call.name) and not _answers_later(tool)
    screened = {"screened": True} if gate and (judged or gate.screens) else {}
    ctx.emit(
        "stream.tool_start", tool=call.name, call_id=call.id, arguments=call.arguments, **screened
    )
    record = await _recorded(ctx, offered, call, cut_off, announced=not judged)
    result = ToolResult(record["content"], record["error"])
    if gate and judged:
        if not record.get("refused"):
            ctx.emit("governance.review", call_id=call.id)
            spill = tool.spill if tool else None
            result = await reviewed(ctx, gate, call.name, call.arguments, result, spill)
        ctx.emit(_TOOL_END.type, **_as_record(call, result))
    if result.error == "limit_exceeded":
        reason = result.content.partition("] ")[2]
        await ctx.fail_run_gently(RunError(result.error, reason, path=ctx.path))
    if tool and tool.fatal and result.error and result.error not in _NOT_FATAL:
        raise RunError(result.error, f"{call.name}: {result.content}", path=ctx.path)
    message = Message("tool", result.content, (), call.id, result.error is not None)
    return message if judged else message.as_result_of(ctx.run.id, ctx.path)


async def _recorded(
    ctx: Context, offered: Mapping[str, Tool], call: ToolCall, cut_off: bool, announced: bool
) -> dict[str, Any]:
    tool, signature = offered.get(call.name), _signature(call)
    # Cut-off arguments may lack their end even if they parse. A replay uses no plan.
    settled = cut_off or ctx.was_started() or ctx.has_result("tool", signature)
    plan = _CUT_OFF if settled else await _plan(ctx, offered, call)

    def conclude(result: ToolResult, policies: Sequence[str] = ()) -> dict[str, Any]:
        row = {"tool": call.name[:64], "transport": tool and tool.executor.transport}
        allowed_by = {"policies": policies} if policies else {}
        ctx.audit("tool_call", **row, status=result.error or "ok", **allowed_by)
        return _as_record(call, result)

    async def execute() -> dict[str, Any]:
        if isinstance(plan, ToolResult):
            # The tool has said nothing, so there is nothing for a judge to score.
            return conclude(plan) | ({} if announced else {"refused": True})
        work, admitted = plan
        result = unforged(as_result(await work()))
        if gate := ctx.inherited.get(Gate):
            result = await gate.screen(ctx, call.name, result)
        content = result.content
        if tool and tool.spill and announced:
            content = tool.spill.apply(ctx, content)
        return conclude(ToolResult(content + admitted.note, result.error), admitted.policies)

    # A call that started before stays unknown even if the tool has since been taken away.
    deferred = tool is not None and isinstance(tool.executor, DeferredExecutor)
    safe = isinstance(plan, ToolResult) or deferred or (tool and tool.idempotent)
    once = Once(call.name, lambda: conclude(_interrupted(call)))
    recorded: dict[str, Any] = await ctx.step(
        "tool",
        execute,
        signature=signature,
        subject=tool.name if tool else "(unknown)",  # a model may make up any name
        announce=_TOOL_END if announced else None,
        once=once if ctx.was_started() or not safe else None,
        adopt=lambda earlier: {**earlier, "call_id": call.id},
    )
    return recorded


async def _plan(ctx: Context, offered: Mapping[str, Tool], call: ToolCall) -> Plan:
    tool, dispatch = offered.get(call.name), ctx.child(_DISPATCH)
    dispatched = dispatch.is_recorded() or dispatch.was_started()
    executor = tool and tool.executor
    # A step that replays passes over those beneath it, such as the approval that led to it.
    place = dispatch if isinstance(executor, DeferredExecutor) else ctx
    try:
        admitted = Admitted(None) if dispatched else await _admit(ctx, place, offered, call)
    except DeniedError as denied:
        return denied.result
    except ToolError as error:
        return unforged(ToolResult.failure(error.code, error.message))
    if tool and isinstance(executor, DeferredExecutor):
        outcome, admitted = await _dispatch_and_wait(dispatch, tool, executor, call, admitted)
        return partial(_conclude, ctx, tool, outcome), admitted
    if tool is None or dispatched:
        ctx.execution.journal.unknown_outcomes[ctx.path] = call.name
        reason = f"{call.name} was changed while this call was under way. {DO_NOT_RETRY}"
        return ToolResult.failure("outcome_unknown", reason)
    ctx.usage.tool_calls += 1  # now, so that it commits with an unsafe call's start
    return partial(_execute, ctx, tool, admitted.arguments), admitted


async def _admit(
    ctx: Context, place: Context, offered: Mapping[str, Tool], call: ToolCall
) -> Admitted:
    tool = offered.get(call.name)
    if tool is None:
        hint = suggest(call.name, offered)
        raise ToolError(f"There is no tool {call.name!r}. {hint}", "invalid_arguments")
    _refuse_if_unknown(ctx, tool)
    try:
        arguments = from_json(call.arguments.strip() or "{}", allow_inf_nan=False)
    except ValueError as error:
        raise ToolError(f"The arguments are not JSON: {error}.", "invalid_arguments") from None
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be a JSON object.", "invalid_arguments")
    gate: Gate | None = ctx.inherited.get(Gate)
    if gate is None:
        return Admitted(validate(tool, arguments))
    admitted = await gate.admit(ctx, place, tool, arguments)
    _refuse_if_unknown(ctx, tool)  # it may have become so while a person was deciding
    return admitted


def _refuse_if_unknown(ctx: Context, tool: Tool) -> None:
    if tool.name in ctx.execution.journal.unknown_outcomes.values():
        reason = f"An earlier call of {tool.name} was cut short, so this one was not run."
        raise ToolError(f"{reason} {DO_NOT_RETRY}", "outcome_unknown")


async def _execute(ctx: Context, tool: Tool, arguments: Any) -> Any:
    value = await attempt(ctx, tool, partial(tool.executor.execute, ctx, arguments), tool.timeout)
    if _is_unknown(value) and not tool.idempotent:
        ctx.execution.journal.unknown_outcomes[ctx.path] = tool.name
    return value


async def _dispatch_and_wait(
    ctx: Context, tool: Tool, executor: DeferredExecutor, call: ToolCall, admitted: Admitted
) -> tuple[Any, Admitted]:
    async def dispatch() -> dict[str, Any]:
        start = partial(executor.dispatch, ctx, tool, call.id, admitted.arguments)
        value = await attempt(ctx, tool, start, tool.timeout)
        noted = {"note": admitted.note, "policies": admitted.policies}
        return {"result" if isinstance(value, ToolResult) else "ticket": value, **noted}

    if not (ctx.was_started() or ctx.has_result(_DISPATCH, _signature(call))):
        ctx.usage.tool_calls += 1
    unsafe = ctx.was_started() or not (tool.idempotent or executor.dispatches_by_commit)
    once = Once(call.name, lambda: {"result": _interrupted(call)}) if unsafe else None
    sent = await ctx.step(
        _DISPATCH, dispatch, signature=_signature(call), subject=tool.name, once=once
    )
    recorded = Admitted(None, sent.get("note", ""), sent.get("policies", ()))
    if "result" in sent:
        return ToolResult(**sent["result"]), recorded
    return await attempt(ctx, tool, partial(executor.wait, ctx, sent["ticket"]), None), recorded


async def _conclude(ctx: Context, tool: Tool, outcome: Any) -> Any:
    if not isinstance(outcome, ToolResult):
        outcome = await attempt(ctx, tool, partial(tool.executor.execute, ctx, outcome), None)
    # The far side may know better than the tool's flag whether a repeat is safe.
    if _is_unknown(outcome):
        unknown = ctx.execution.journal.unknown_outcomes
        unknown.pop(ctx.child(_DISPATCH).path, None)
        unknown[ctx.path] = tool.name
    return outcome


def _answers_later(tool: Tool | None) -> bool:
    """Such a call's result is only our notice. The real one is judged as it leaves the inbox."""
    return (
        tool is not None and isinstance(tool.executor, DeferredExecutor) and not tool.executor.waits
    )


def _as_record(call: ToolCall, result: ToolResult) -> dict[str, Any]:
    return {"tool": call.name, "call_id": call.id, "content": result.content, "error": result.error}


def _is_unknown(value: Any) -> bool:
    return isinstance(value, ToolResult) and value.error == "outcome_unknown"


def _interrupted(call: ToolCall) -> ToolResult:
    reason = f"The worker stopped while {call.name} was running. {DO_NOT_RETRY}"
    return ToolResult.failure("outcome_unknown", reason)


def _signature(call: ToolCall) -> str:
    return f"{call.name} {digest(call.arguments)[:8]}"
