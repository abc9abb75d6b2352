"""The step in which judges decide whether a recorded result may be seen."""

from stepfleet.engine.context import Context
from stepfleet.tools.artifacts import Spill
from stepfleet.tools.gate import DENIALS, Gate
from stepfleet.tools.results import DO_NOT_RETRY
from stepfleet.tools.tool import ToolResult

_TOLD = ("invalid_arguments", "timeout", "expired")
"""The codes that say what to do next, even without their text."""


async def reviewed(
    ctx: Context,
    gate: Gate,
    tool: str,
    arguments: str,
    result: ToolResult,
    spill: Spill | None = None,
) -> ToolResult:
    # Any other code may have been chosen by the tool, to go with words of its own.
    if result.error in DENIALS:
        return result
    step = ctx.child("review")
    scores = [] if step.is_recorded() else await gate.review(step, tool, arguments, result)

    async def decide() -> ToolResult | None:
        """None stands for the result as it is, which is in the log already."""
        if denial := gate.rule(ctx, scores):
            return _with_cause(denial, result.error)
        content = spill.apply(ctx, result.content) if spill else result.content
        return None if content is result.content else ToolResult(content, result.error)

    changed = await step.step("review", decide)
    return ToolResult(**changed) if changed else result


def _with_cause(denial: ToolResult, error: str | None) -> ToolResult:
    if error == "outcome_unknown":
        return ToolResult(f"{denial.content} [{error}] {DO_NOT_RETRY}", error)
    if error in _TOLD:
        return ToolResult(f"{denial.content} It had failed with [{error}].", denial.error)
    return denial
