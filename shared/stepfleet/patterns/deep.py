"""Tools with which a ReAct agent keeps a plan. A plan lasts as long as its thread."""

from typing import Annotated, Any, Literal

from pydantic import Field

from stepfleet.engine import notes
from stepfleet.engine.context import Context
from stepfleet.errors import ToolError
from stepfleet.tools.builtin import builtin_tool

INSTRUCTIONS = (
    "For a task of several steps, first make a plan with plan_create. "
    "Record your progress with plan_update_step as you go."
)

Status = Literal["pending", "in_progress", "completed", "failed", "skipped"]


async def plan_create(
    ctx: Context, title: str, steps: Annotated[list[str], Field(min_length=1, max_length=200)]
) -> dict[str, Any]:
    """Make a plan. Returns it, with the ids of the plan and its steps."""
    plan_id = f"plan_{ctx.idempotency_key[:10]}"
    listed = [
        {"step_id": str(number), "description": step, "status": "pending"}
        for number, step in enumerate(steps, 1)
    ]
    plan = {"plan_id": plan_id, "title": title, "steps": listed}
    notes.write(ctx, f"plan {plan_id}", plan)
    return plan


async def plan_update_step(
    ctx: Context, plan_id: str, step_id: str | int, status: Status, result: str | None = None
) -> str:
    """Record the status of one step of a plan, and perhaps its result."""
    steps = (await _as_created(ctx, plan_id))["steps"]
    if not any(step["step_id"] == str(step_id) for step in steps):
        raise ToolError(f"The plan's steps are 1 to {len(steps)}.", "invalid_arguments")
    # A note for each field, so that the calls of one turn cannot overwrite each other.
    notes.write(ctx, f"plan-status {plan_id} {step_id}", status)
    if result is not None:
        notes.write(ctx, f"plan-result {plan_id} {step_id}", result)
    ctx.audit("plan_step", plan_id=plan_id, step_id=str(step_id), status=status)
    return f"Step {step_id} is {status}."


async def plan_get(ctx: Context, plan_id: str) -> dict[str, Any]:
    """Read a plan, with the status and result of each step."""
    plan = await _as_created(ctx, plan_id)
    for field in ("status", "result"):
        names = [f"plan-{field} {plan_id} {step['step_id']}" for step in plan["steps"]]
        for step, value in zip(plan["steps"], await notes.read(ctx, names), strict=True):
            if value is not None:
                step[field] = value
    return plan


async def _as_created(ctx: Context, plan_id: str) -> dict[str, Any]:
    [plan] = await notes.read(ctx, [f"plan {plan_id}"])
    if plan is None:
        reason = f"There is no plan {plan_id[:64]!r}. Use an id that plan_create gave."
        raise ToolError(reason, "invalid_arguments")
    return dict(plan)


PLAN_TOOLS = builtin_tool(plan_create), builtin_tool(plan_update_step), builtin_tool(plan_get)
