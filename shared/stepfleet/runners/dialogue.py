"""Asks a model, turn after turn."""

from dataclasses import replace
from hashlib import blake2b
from typing import Any

from stepfleet.codec import encode
from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.messages import Message
from stepfleet.models.model import Model, ModelRequest, Reply
from stepfleet.models.resolve import resolve_model
from stepfleet.models.sent import RequestNotes, settings_of
from stepfleet.runners.compaction import compact

_NO_ANSWER = {
    "max_tokens": "The model's answer was cut off at its token limit. Raise max_tokens.",
    "refusal": "The model refused to answer.",
    "content_filter": "The provider's content filter stopped the answer.",
}


class Dialogue:
    """One runner's successive requests to one model."""

    def __init__(self, ctx: Context, model: Model | str, summariser: Model | str = "") -> None:
        self._model = resolve_model(model, ctx.runtime)
        self._summariser = summariser or model
        self._compacted: tuple[list[Message], list[Message]] | None = None
        """Messages that were too long, and what is sent in their place from then on."""
        self._notes: RequestNotes | None = None
        self._messages: list[Message] = []
        self._settings: tuple[Any, ...] = ()
        self._hash = blake2b()

    async def ask(self, ctx: Context, request: ModelRequest) -> Reply:
        """A reply, from the steps at `model` under `ctx`. An answer cut short is an error.

        A request that overflows the model's context is compacted, and sent once more.
        """
        try:
            return await self._ask(ctx, self._shortened(request))
        except RunError as error:
            if error.code != "context_overflow":
                raise
            ctx, summariser = ctx.child("compacted"), resolve_model(self._summariser, ctx.runtime)
            if not (shorter := await compact(ctx, summariser, self._shortened(request).messages)):
                raise
        self._compacted = list(request.messages), shorter
        return await self._ask(ctx, self._shortened(request))

    def _shortened(self, request: ModelRequest) -> ModelRequest:
        if self._compacted:
            long, short = self._compacted
            if list(request.messages[: len(long)]) == long:
                return replace(request, messages=[*short, *request.messages[len(long) :]])
        return request

    async def _ask(self, ctx: Context, request: ModelRequest) -> Reply:
        step = ctx.child("model").depending_on(self._digest(request))
        self._notes = self._notes or RequestNotes(ctx)
        reply = await self._model.generate(step.providing(RequestNotes, self._notes), request)
        if reply.text:
            ctx.keep_partial(reply.text)
        may_call_again = reply.stop_reason == "max_tokens" and reply.tool_calls and request.tools
        if reply.stop_reason != "end" and not may_call_again:
            raise RunError(reply.stop_reason, _NO_ANSWER[reply.stop_reason], path=ctx.path)
        return reply

    def _digest(self, request: ModelRequest) -> bytes:
        """While requests only grow, just what is new is hashed."""
        before, self._messages = self._messages, list(request.messages)
        settings = settings_of(request)
        if settings != self._settings or self._messages[: len(before)] != before:
            before, self._settings, self._hash = [], settings, blake2b(encode(settings))
        for new in self._messages[len(before) :]:
            calls = [(call.name, call.arguments) for call in new.tool_calls]
            self._hash.update(encode((new.role, new.content, new.images, new.is_error, calls)))
        return self._hash.digest()
