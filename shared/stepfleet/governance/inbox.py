"""Job results from a thread's inbox pass the same controls as any tool's result."""

from typing import Any

from stepfleet.codec import decode
from stepfleet.engine.context import Context
from stepfleet.governance.controls import Controls
from stepfleet.governance.governor import Governor
from stepfleet.governance.guardrails import Guardrails
from stepfleet.tools.gate import unforged
from stepfleet.tools.review import reviewed
from stepfleet.tools.tool import ToolResult


async def screened(
    own: Governor, ctx: Context, results: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    passed = []
    for index, landed in enumerate(results):
        job, tool = dict(landed), landed["tool"]
        governor = _with_checks(own, tool, decode(job.pop("checks", "[]")))
        here = governor.over(ctx.child(f"result-{index}"))
        error = job.get("error") or ("provider_error" if job.get("is_error") else None)
        result = await governor.screen(here, tool, unforged(ToolResult(job["content"], error)))
        if governor.reviews(tool):
            result = await reviewed(here, governor, tool, "", result)
        outcome = {"content": result.content, "error": result.error}
        passed.append({**job, **outcome, "is_error": result.error is not None})
    return passed


def _with_checks(own: Governor, tool: str, checks: list[dict[str, Any]]) -> Governor:
    """Adds those of the agent that made the job, or a laxer one could be asked to take it."""
    has = own.result_checks(tool)
    more = [Controls(guardrails=Guardrails(**each)) for each in checks if each not in has]
    return Governor(own.budget, (*own.levels, *more))
