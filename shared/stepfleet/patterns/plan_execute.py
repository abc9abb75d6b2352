"""Plan, do each subtask in a bounded ReAct loop, plan again after a failure, then answer.

After Plan-and-Solve (Wang et al. 2023). Subtasks run in order, and each sees the earlier results.
"""

import re
from collections.abc import Iterable
from functools import partial
from itertools import count
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.messages import ToolSpec, without_reasoning
from stepfleet.patterns.brief import Brief, spoken
from stepfleet.runners.composition import Recipe, announced, specs_of
from stepfleet.runners.runner import Runner

FAILED = "FAILED:"
EXECUTOR_PROMPT = (
    "Do the current subtask alone, and reply with its result. "
    f"If it cannot be done, reply with {FAILED} and the reason."
)
SYNTHESIS_PROMPT = "The subtasks are done. Answer the request from their results."

_SAYS_FAILED = re.compile(r"[\s*_#]*(?:FAILED[*_ ]*(?:[:.\n–—]|- |$)|Failed[*_]*:[*_ ]*+(?!\d))")
_ANOTHER_PLAN_MAY_HELP = {"limit_exceeded", "max_tokens", "subtask_failed"}


def planner_prompt(max_subtasks: int, tools: Iterable[ToolSpec]) -> str:
    listed = "".join(f"\n- {tool.name}: {tool.description}" for tool in tools)
    return (
        f"You are a planner. Break the request into at most {max_subtasks} subtasks, to be done in "
        "order. If some have been tried already, plan only what is left, and avoid what failed."
        + (f"\n\nWhoever does them has these tools:{listed}" if listed else "")
    )


def plan_schema(max_subtasks: int) -> dict[str, Any]:
    subtasks = {
        "type": "array",
        "items": {"type": "string"},
        "minItems": 1,
        "maxItems": max_subtasks,
    }
    fields = {"properties": {"subtasks": subtasks}, "required": ["subtasks"]}
    return {"type": "object", **fields, "additionalProperties": False}


def plan_execute(
    *, planner: Runner, executor: Runner, synthesis: Runner, max_replans: int
) -> Runner:
    """`planner` gives what `plan_schema` describes."""

    async def attempt(ctx: Context, brief: Brief, subtask: str) -> tuple[Any, RunError | None]:
        asked = brief.adding("current-subtask", subtask).as_input()
        try:
            result = await executor.call(ctx.child("executor"), asked)
            if isinstance(result, str) and _SAYS_FAILED.match(without_reasoning(result)):
                raise RunError("subtask_failed", result.strip(), path=ctx.path)
        except RunError as error:
            # A fatal tool or an unreachable model ends the run.
            if error.code not in _ANOTHER_PLAN_MAY_HELP:
                raise
            return error.message, error
        return result, None

    async def follow(ctx: Context, brief: Brief) -> tuple[Brief, RunError | None]:
        plan = await planner.call(ctx.child("planner"), brief.as_input())
        ctx.keep_partial(None)  # a plan is no answer
        for number, subtask in enumerate(plan["subtasks"], 1):
            here = ctx.child(f"subtask-{number}")
            result, failure = await attempt(here, brief, subtask)
            await here.step("plan_step", partial(_audit, here, number, failure))
            brief = brief.adding("subtask", subtask).adding(
                "failure" if failure else "result", result
            )
            if failure:
                return brief, failure
        return brief, None

    async def run(ctx: Context, input: Any) -> Any:
        with announced(ctx, "plan_execute") as outcome:
            brief = Brief(await spoken(ctx, input))
            for replans in count():
                brief, failure = await follow(ctx.child(f"plan-{replans + 1}"), brief)
                if failure is None:
                    break
                if replans == max_replans:
                    reason = f"A subtask failed, after {replans} replans. {failure.message}"
                    raise RunError("plan_failed", reason, path=failure.path)
            outcome.update(replans=replans)
            return await synthesis.call(ctx.child("synthesis"), brief.as_input())

    parts = specs_of({"planner": planner, "executor": executor, "synthesis": synthesis})
    return Recipe(
        run, type="plan_execute", flow="sequence", max_replans=max_replans, children=parts
    )


async def _audit(ctx: Context, number: int, failure: RunError | None) -> None:
    ctx.audit("plan_step", step_id=str(number), status="failed" if failure else "completed")
