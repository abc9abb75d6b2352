"""A scripted model, for tests and demonstrations. Nothing ever falls back to it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from stepfleet.codec import encode
from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.messages import ToolCall
from stepfleet.models.model import DirectModel, ModelRequest, Reply

Scripted = str | ToolCall | Sequence[ToolCall] | Reply | Exception
Respond = Callable[[ModelRequest], Scripted | Awaitable[Scripted]]

MAX_REQUESTS_KEPT = 10_000


def tool_call(name: str, /, **arguments: Any) -> ToolCall:
    """A call for a mock to make."""
    return ToolCall(name, encode(arguments).decode())


class MockModel(DirectModel):
    name = "scripted"
    spends_tokens = False

    def __init__(self, replies: Sequence[Scripted] | None, respond: Respond) -> None:
        self.requests: list[ModelRequest] = []
        """What it was sent, oldest first."""
        self._replies = None if replies is None else iter(replies)
        self._respond = respond

    async def complete(
        self, ctx: Context, request: ModelRequest, on_text: Callable[[str], None]
    ) -> Reply:
        request = replace(request, messages=tuple(request.messages))
        self.requests.append(request)
        del self.requests[:-MAX_REQUESTS_KEPT]
        if self._replies is None:
            reply = _as_reply(await ctx.invoke(self._respond, request))
        else:
            reply = _as_reply(next(self._replies, RunError("mock_exhausted", "No reply is left.")))
        on_text(reply.text)
        return reply


def mock(
    *,
    replies: Sequence[Scripted] | None = None,
    reply: Scripted | None = None,
    respond: Respond | None = None,
) -> MockModel:
    """Gives `replies` in turn, always `reply`, or `respond(request)`. With none, it echoes.

    `replies` counts calls in this process. On a fleet, use `respond`.
    """
    if sum(option is not None for option in (replies, reply, respond)) > 1:
        raise ValueError("mock takes only one of replies, reply and respond")
    if isinstance(replies, str):
        raise ValueError("replies must be a list. For one text, use reply=")

    async def fixed_or_echo(request: ModelRequest) -> Scripted:
        return request.messages[-1].content if reply is None else reply

    return MockModel(replies, respond or fixed_or_echo)


def _as_reply(scripted: Scripted) -> Reply:
    if isinstance(scripted, Exception):
        raise scripted
    if isinstance(scripted, Reply):
        return scripted
    if isinstance(scripted, str):
        return Reply(scripted)
    return Reply(tool_calls=(scripted,) if isinstance(scripted, ToolCall) else tuple(scripted))
