"""From what a tool returned or raised to what the model is shown."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from stepfleet.codec import encode_strict
from stepfleet.engine.context import Context
from stepfleet.errors import ToolError, as_text
from stepfleet.tools.gate import Gate
from stepfleet.tools.lost_answers import answer_was_lost
from stepfleet.tools.tool import Tool, ToolResult

MAX_RESULT_CHARS = 16 << 20
DO_NOT_RETRY = "It may or may not have had its effect. Do not call it again; tell the user."

logger = logging.getLogger(__name__)


async def attempt(
    ctx: Context, tool: Tool, work: Callable[[], Awaitable[Any]], timeout: float | None
) -> Any:
    """What `work` returns, or a `ToolResult` for its failure."""
    deadline = asyncio.timeout(timeout)
    try:
        async with deadline:
            return await work()
    except ToolError as error:
        return ToolResult.failure(error.code, error.message)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and (
            ctx.execution.stopping or (task and task.cancelling())
        ):
            raise
        if not deadline.expired():
            return _raised(ctx, tool, error)
        late = f"{tool.name} gave no answer within {timeout:g} s."
        if tool.idempotent:
            return ToolResult.failure("timeout", late)
        return ToolResult.failure("outcome_unknown", f"{late} {DO_NOT_RETRY}")


def _raised(ctx: Context, tool: Tool, error: BaseException) -> ToolResult:
    trace = "".join(traceback.format_exception(error))
    if gate := ctx.inherited.get(Gate):
        trace = gate.scrub(trace)
    logger.warning("Tool %s raised in run %s.\n%s", tool.name, ctx.run.id, trace.rstrip())
    return as_failure(error, tool.idempotent)


def as_failure(error: BaseException, idempotent: bool) -> ToolResult:
    reason = f"{type(error).__name__}: {error}"
    if not idempotent and answer_was_lost(error):
        return ToolResult.failure("outcome_unknown", f"{reason.rstrip('.: ')}. {DO_NOT_RETRY}")
    return ToolResult.failure("internal", reason)


def as_result(value: Any) -> ToolResult:
    if isinstance(value, ToolResult):
        return value
    # The tool has had its effect, so the model must not read these as "try again".
    try:
        text = as_text(value) if isinstance(value, str) else encode_strict(value).decode()
    except ValueError as error:
        return ToolResult.failure("internal", f"The tool ran, but its result is not JSON: {error}")
    if len(text) > MAX_RESULT_CHARS:
        reason = f"The tool ran, but its result is over {MAX_RESULT_CHARS} characters."
        return ToolResult.failure("internal", reason)
    return ToolResult(text)
