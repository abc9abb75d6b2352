"""A call to a peer: one message, then a look at its task now and then, parked in between."""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from stepfleet.a2a import sdk
from stepfleet.codec import digest
from stepfleet.engine.context import Context
from stepfleet.errors import ToolError
from stepfleet.messages import ToolSpec
from stepfleet.tools.deferred import DeferredExecutor
from stepfleet.tools.exchange import UnclearError
from stepfleet.tools.peers import open_calls
from stepfleet.tools.peers.address import Asker, PeerAddress
from stepfleet.tools.peers.report import Report
from stepfleet.tools.results import DO_NOT_RETRY
from stepfleet.tools.tool import Tool, Transport

if TYPE_CHECKING:
    from stepfleet.tools.peers.client import PeerClient

PEER_NAME = re.compile(r"[a-zA-Z0-9_-]{1,59}")
DEFAULT_DEADLINE_MS = 48 * 3_600_000
"""As long as an approval at the peer may take by default."""

LOOK_SECONDS = 20
SHORTEST_PAUSE, LONGEST_PAUSE = 0.02, 30
_PASSING = ("transport_unavailable", "rate_limited")
_ARGUMENTS = {
    "type": "object",
    "properties": {"message": {"type": "string", "description": "All that the agent must know."}},
    "required": ["message"],
    "additionalProperties": False,
}


def peer(
    name: str,
    url: str,
    *,
    auth: str | None = None,
    description: str = "",
    deadline_ms: int = DEFAULT_DEADLINE_MS,
) -> Tool:
    """The tool `peer_<name>`, which sends a message to another agent over A2A.

    Args:
        name: 1-59 letters, digits, `_` and `-`.
        url: The agent's address, or its card's. Public and https, or in `allow_hosts`.
        auth: The name of one of the operator's credentials.
        description: Tells the model when to ask this agent.
        deadline_ms: How long its task may take before it is cancelled.
    """
    if not PEER_NAME.fullmatch(name):
        raise ValueError(f"peer name {name!r} must be 1-59 of a-z, A-Z, 0-9, '_' and '-'")
    if not deadline_ms > 0:
        raise ValueError(f"deadline_ms of peer {name!r} must be above 0")
    spec = ToolSpec(f"peer_{name}", description or f"Ask the agent {name}.", _ARGUMENTS)
    return Tool(spec, PeerExecutor(name, PeerAddress(url, auth), deadline_ms / 1000))


class PeerExecutor(DeferredExecutor):
    transport: Transport = "a2a"

    def __init__(self, name: str, address: PeerAddress, deadline_seconds: float) -> None:
        self._name = name
        self._address = address
        self._deadline_seconds = deadline_seconds
        self._client: PeerClient | None = None

    def validate(self, arguments: dict[str, Any]) -> str:
        message = arguments.get("message")
        if len(arguments) > 1 or not (isinstance(message, str) and message.strip()):
            raise ToolError("Pass `message` alone, as text.", "invalid_arguments")
        return message

    async def dispatch(self, ctx: Context, tool: Tool, call_id: str, arguments: Any) -> Any:
        client, sent_at = await self._loaded(), time.time()
        # Not the idempotency key: a retry would then be given the task that failed before.
        message_id = digest(f"{ctx.run.id}/{ctx.path}")
        try:
            report = await client.send(Asker.of(ctx), message_id, arguments)
        except UnclearError as error:
            open_calls.opened(ctx, tool.name, self._address, None)
            raise _unknown(error.message) from None
        ticket = await self._noted(ctx, report, sent_at)
        open_calls.opened(ctx, tool.name, self._address, ticket.get("task_id"))
        return ticket

    async def wait(self, ctx: Context, ticket: Any) -> Any:
        numbers = count(1)
        while "look_at" in ticket:
            about = {"peer": self._name, "task_id": ticket["task_id"]}
            await ctx.idle_until(ticket["look_at"], type="peer", **about)
            step = ctx.child(f"look-{next(numbers)}")
            ticket = await step.step("peer", partial(self._look, step, ticket))
        return ticket

    async def execute(self, ctx: Context, outcome: Any) -> str:
        failure = ToolError(*outcome["failure"]) if "failure" in outcome else None
        if not (failure and failure.code == "outcome_unknown"):  # or its task may be under way
            open_calls.closed(ctx)
        if failure:
            raise failure
        report, store = Report(**outcome["report"]), ctx.runtime.store
        text = store.vault.unseal(report.text).decode() if store else report.text
        return replace(report, text=text).answer()

    async def _look(self, ctx: Context, ticket: dict[str, Any]) -> dict[str, Any]:
        client, task_id = await self._loaded(), ticket["task_id"]
        report = Report(task_id, "working")
        try:
            async with asyncio.timeout(LOOK_SECONDS):
                report = await client.get(Asker.of(ctx), task_id)
        except TimeoutError:
            pass
        except ToolError as error:
            if error.code not in _PASSING:
                return _failure(_unknown(f"Task {task_id} cannot be read. {error.message}"))
        if report.is_under_way and time.time() >= ticket["sent_at"] + self._deadline_seconds:
            late = f"Task {task_id} had not ended after {self._deadline_seconds:g} s"
            if await self._cancel(ctx, task_id):
                return _failure(ToolError(f"{late}, and was cancelled.", "timeout"))
            return _failure(_unknown(f"{late}."))
        return await self._noted(ctx, report, ticket["sent_at"])

    async def _noted(self, ctx: Context, report: Report, sent_at: float) -> dict[str, Any]:
        if report.is_under_way:
            look_at = min(next_look(sent_at, time.time()), sent_at + self._deadline_seconds)
            return {"task_id": report.task_id, "sent_at": sent_at, "look_at": look_at}
        if report.asks:  # no answer will come on that task
            await self._cancel(ctx, report.task_id)
        if store := ctx.runtime.store:  # guardrails have yet to see the text
            report = replace(report, text=store.vault.seal(report.text.encode()))
        return {"report": report}

    async def _cancel(self, ctx: Context, task_id: str) -> bool:
        with suppress(ToolError, TimeoutError):
            async with asyncio.timeout(LOOK_SECONDS):
                return await (await self._loaded()).cancel(Asker.of(ctx), task_id)
        return False

    async def _loaded(self) -> PeerClient:
        if self._client is None:
            module = await sdk.load("stepfleet.tools.peers.client")
            self._client = self._client or module.PeerClient(self._address)
        return self._client


def next_look(sent_at: float, now: float) -> float:
    """Each look is a recorded step, so they thin out: a task of two days takes about 500."""
    waited = now - sent_at
    return now + max(SHORTEST_PAUSE, min(waited / 2, LONGEST_PAUSE), waited / 100)


def _unknown(reason: str) -> ToolError:
    return ToolError(f"{reason} {DO_NOT_RETRY}", "outcome_unknown")


def _failure(error: ToolError) -> dict[str, Any]:
    return {"failure": (error.message, error.code)}
