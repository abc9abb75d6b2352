"""What every model is, and the step that records one attempt."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from stepfleet.codec import digest
from stepfleet.engine.context import Context
from stepfleet.engine.journal import Announce
from stepfleet.models.failures import ModelError
from stepfleet.models.request import ModelRequest, Reply, StopReason
from stepfleet.models.retry import Retry
from stepfleet.models.sent import note_request
from stepfleet.models.supervisor import Supervisor
from stepfleet.models.tokens import TokenEvents

__all__ = ["DirectModel", "Model", "ModelRequest", "Reply", "StopReason"]

_LLM_END = Announce("stream.llm_end", private=("opaque",))


class Model(ABC):
    name: str

    @abstractmethod
    async def generate(self, ctx: Context, request: ModelRequest) -> Reply:
        """One durable answer. It may take several steps at and under `ctx`."""


class DirectModel(Model):
    """A model that answers in one call. A first attempt is the one step at `ctx`."""

    retry = Retry()
    spends_tokens = True
    """If so, a reply with no counts is held to the limits by an estimate."""

    @abstractmethod
    async def complete(
        self, ctx: Context, request: ModelRequest, on_text: Callable[[str], None]
    ) -> Reply:
        """One attempt. Passes text to `on_text` as it comes; raises `ModelError` on failure."""

    async def generate(self, ctx: Context, request: ModelRequest) -> Reply:
        return await self.retry.run(ctx, request, self.attempt, request.patience_seconds)

    async def attempt(self, ctx: Context, request: ModelRequest) -> Reply:
        supervisor: Supervisor | None = ctx.inherited.get(Supervisor)
        if supervisor and not ctx.has_result("model"):
            await supervisor.admit_request(ctx, self.name, request)
        note_request(ctx, request)
        recorded = await ctx.step(
            "model", lambda: self._call(ctx, request), subject=self.name, announce=_LLM_END
        )
        return Reply.from_record(recorded, ctx.run.id, ctx.path)

    async def _call(self, ctx: Context, request: ModelRequest) -> dict[str, Any]:
        """Every real attempt of every model starts here, and no replayed one does."""
        with ExitStack() as stack:
            for guard in request.guards:
                stack.enter_context(guard(self.name))
            if not ctx.emit("stream.llm_start", model=self.name):
                ctx.emit_live("stream.reset")
            ctx.usage.model_calls += 1
            try:
                with TokenEvents(ctx) as tokens:
                    complete = partial(self.complete, ctx, request)
                    if supervisor := ctx.inherited.get(Supervisor):
                        metered = request if self.spends_tokens else None
                        complete = partial(supervisor.supervise, ctx, metered, complete)
                    reply = await complete(tokens.add)
            except ModelError as error:
                if error.spent:
                    _charge(ctx, error.spent)
                raise
        _charge(ctx, reply)
        return self._as_record(ctx, reply)

    def _as_record(self, ctx: Context, reply: Reply) -> dict[str, Any]:
        # Servers repeat, omit and misspell call ids. Ours are unique and valid everywhere.
        calls = [
            {
                "id": "call_" + digest(f"{ctx.origin}/{ctx.path}/{index}")[:24],
                "name": call.name,
                "arguments": call.arguments,
            }
            for index, call in enumerate(reply.tool_calls)
        ]
        record = {
            "model": self.name,
            "text": reply.text,
            "tool_calls": calls,
            "stop_reason": reply.stop_reason,
            "input_tokens": reply.input_tokens,
            "output_tokens": reply.output_tokens,
            "cost_usd": reply.cost_usd,
        }
        for name in ("cache_read_tokens", "cache_write_tokens", "opaque"):
            if value := getattr(reply, name):
                record[name] = value
        return record


def _charge(ctx: Context, reply: Reply) -> None:
    usage = ctx.usage
    usage.input_tokens += reply.input_tokens
    usage.output_tokens += reply.output_tokens
    usage.cache_read_tokens += reply.cache_read_tokens
    usage.cache_write_tokens += reply.cache_write_tokens
    usage.add_cost(reply.cost_usd)
