"""A tool call as a run: submitted, waited for, and told as MCP's result."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any

import anyio
from mcp import types
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import BaseModel, Field

from stepfleet.codec import digest, text_of
from stepfleet.errors import RefusedError, StepfleetError, StoreUnavailableError
from stepfleet.runners.exposing import TOOL_FAILED
from stepfleet.runs import Run, RunRequest
from stepfleet.store import runs
from stepfleet.store.entries import from_epoch_ms
from stepfleet.tools.arguments import schema_of, validated
from stepfleet.tools.mcp.meta import CONTEXT, HOPS, IDEMPOTENCY_KEY, REDO, RUN_ID
from stepfleet.validation import Strict
from stepfleet_gateway.answers import NoAnswerError, until_answered
from stepfleet_gateway.auth import require
from stepfleet_gateway.bodies import refuse_unfit_values
from stepfleet_gateway.mcp.menus import Menu, UnknownToolError

logger = logging.getLogger(__name__)


class _Meta(BaseModel):
    key: str | None = Field(None, alias=IDEMPOTENCY_KEY, min_length=1, max_length=255)
    redo: bool = Field(False, alias=REDO)
    context: dict[str, Any] = Field({}, alias=CONTEXT, repr=False)
    hops: int = Field(0, alias=HOPS, ge=0, le=1_000_000)


class _Wait(Strict):
    run_id: str = Field(max_length=128)
    """As the earlier answer gave it."""


WAIT_TOOL = types.Tool(
    name="stepfleet_wait",
    description="Get the answer of a call that was still waiting, such as for a person's approval.",
    input_schema=schema_of(_Wait),
    annotations=types.ToolAnnotations(read_only_hint=True),
)


async def call(
    menu: Menu, params: types.CallToolRequestParams, protocol: str
) -> types.CallToolResult:
    gateway, caller, arguments = menu.gateway, menu.caller, params.arguments or {}
    try:
        if params.name == WAIT_TOOL.name:
            run_id = validated(_Wait, arguments).run_id
            run = await runs.get(gateway.store, require(caller, "runs:read"), run_id)
            return await _answer(menu, run, cancel_if_left=False)
        meta = validated(_Meta, dict(params.meta or {}))
        refuse_unfit_values([arguments, meta.context])
        request = menu.request(params.name, arguments)
        request.context, request.peer_hops = meta.context, meta.hops
        with anyio.CancelScope(shield=True):  # or a client's cancel would leave a stored run going
            run = await _submit(menu, request, meta)
        # Closing the request is how a newer client cancels. One that sent a key may come back.
        cancels = protocol in MODERN_PROTOCOL_VERSIONS and not meta.key
        return await _answer(menu, run, cancel_if_left=cancels)
    except UnknownToolError as error:
        raise MCPError(types.INVALID_PARAMS, str(error)) from None
    except StepfleetError as error:
        if isinstance(error, RefusedError) and error.code == "unknown_agent":
            raise MCPError(types.INVALID_PARAMS, error.message) from None
        return _result(explain(error), is_error=True)


async def _submit(menu: Menu, request: RunRequest, meta: _Meta) -> Run:
    """Each failed run leads to the key of the next, so that none is redone twice."""
    key, began = meta.key, from_epoch_ms(time.time_ns() // 1_000_000)
    while True:
        run = await menu.gateway.submit(menu.caller, request, idempotency_key=key)
        failed_before = run.status in ("failed", "cancelled") and run.created_at < began
        if not (key and meta.redo and failed_before) or run.unknown_outcomes:
            return run
        key = digest(f"{key}/{run.id}")


def explain(error: StepfleetError) -> str:
    if isinstance(error, StoreUnavailableError):
        logger.warning("%s", error.message)  # it names Redis's address, so it stays here
        return f"[{error.code}] Redis is unavailable. A run may or may not have started."
    return error.message if error.code == TOOL_FAILED else f"[{error.code}] {error.message}"


async def _answer(menu: Menu, run: Run, *, cancel_if_left: bool) -> types.CallToolResult:
    about = {RUN_ID: run.id}
    try:
        output = (await until_answered(menu.gateway, menu.caller, run)).output
    except NoAnswerError as error:
        text = explain(error)
        if error.code in ("run_waiting", "run_unfinished"):
            text += f" Do not repeat the call. {WAIT_TOOL.name} gives its answer, for {run.id}."
        return _result(text, is_error=True, _meta=about)
    except asyncio.CancelledError:
        if cancel_if_left and not menu.gateway.watch.closed:
            with anyio.CancelScope(shield=True), suppress(StepfleetError):
                await menu.gateway.cancel(menu.caller, run.id)
        raise
    if isinstance(output, dict):
        return _result(text_of(output), structured_content=output, _meta=about)
    return _result(text_of(output), _meta=about)


def _result(text: str, **fields: Any) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], **fields)
