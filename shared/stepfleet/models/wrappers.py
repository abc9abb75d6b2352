"""Models made of other models. Each takes names or model objects, and they nest."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.models.model import Model, ModelRequest, Reply
from stepfleet.models.resolve import resolve_model
from stepfleet.models.retry import Retry
from stepfleet.models.tokens import withdraw

MIN_THINKING_BUDGET = 1024
PATIENCE_BEFORE_FALLBACK_SECONDS = 2
LOW_CONFIDENCE_MARKERS = (
    "i'm not sure",
    "i am not sure",
    "i don't know",
    "i do not know",
    "i cannot answer",
    "i can't answer",
    "i'm unable to",
    "i am unable to",
)


class Wrapper(Model):
    def __init__(self, model: Model | str, *others: Model | str) -> None:
        self.models = (model, *others)
        """Every model that may be called, the usual one first."""
        if not all(isinstance(each, Model | str) for each in self.models):
            raise ValueError("a model is a name, such as 'provider/model', or a model object")
        self.name = model if isinstance(model, str) else model.name

    async def generate(self, ctx: Context, request: ModelRequest) -> Reply:
        return await resolve_model(self.models[0], ctx.runtime).generate(ctx, request)

    def resolved(self, ctx: Context) -> list[Model]:
        """All at once, so that a spare's missing key shows before the day it is needed."""
        return [resolve_model(model, ctx.runtime) for model in self.models]


class _Options(Wrapper):
    def __init__(self, model: Model | str, **options: Any) -> None:
        super().__init__(model)
        self._stated = {name: value for name, value in options.items() if value is not None}

    async def generate(self, ctx: Context, request: ModelRequest) -> Reply:
        return await super().generate(ctx, replace(request, **self._stated))


def with_options(
    model: Model | str,
    *,
    temperature: float | None = None,
    max_tokens: int | None = None,
    cache: bool | None = None,
    thinking_budget: int | None = None,
) -> Model:
    """Sets these on every request, in place of the runner's own. The others stay as they are.

    `cache` asks the provider to cache the prompt, and `thinking_budget` to think for about so many
    tokens first.
    """
    for option, value, least in (
        ("temperature", temperature, 0),
        ("max_tokens", max_tokens, 1),
        ("thinking_budget", thinking_budget, MIN_THINKING_BUDGET),
    ):
        if value is not None and value < least:
            raise ValueError(f"{option} must be at least {least}")
    return _Options(
        model,
        temperature=temperature,
        max_tokens=max_tokens,
        cache=cache,
        thinking_budget=thinking_budget,
    )


class _Retrying(Wrapper):
    def __init__(self, model: Model | str, retry: Retry) -> None:
        super().__init__(model)
        self._retry = retry

    async def generate(self, ctx: Context, request: ModelRequest) -> Reply:
        once = replace(request, patience_seconds=0)  # or the attempts inside would multiply ours
        return await self._retry.run(ctx, once, super().generate, request.patience_seconds)


def with_retry(
    model: Model | str, *, attempts: int = 4, base_seconds: float = 0.5, max_seconds: float = 60
) -> Model:
    """Replaces the default retries, and also retries a model object's own exceptions."""
    if attempts < 1:
        raise ValueError("attempts must be at least 1")
    if not 0 <= base_seconds <= max_seconds:
        raise ValueError("base_seconds must be between 0 and max_seconds")
    return _Retrying(model, Retry(attempts, attempts, base_seconds, max_seconds, unexplained=True))


class _Fallback(Wrapper):
    async def generate(self, ctx: Context, request: ModelRequest) -> Reply:
        models = self.resolved(ctx)
        patience = min(request.patience_seconds, PATIENCE_BEFORE_FALLBACK_SECONDS)
        hurried, place, reasons = replace(request, patience_seconds=patience), ctx, []
        for index, model in enumerate(models[:-1], 1):
            try:
                return await model.generate(place, hurried)
            except RunError as error:
                reasons.append(error.message)
                place = after(ctx, error.path, "fallback")
                _switch(place, error.path, model.name, models[index].name, error.code)
        try:
            return await models[-1].generate(place, request)
        except RunError as error:
            message = f"{error.message} Before that: {' '.join(reasons)}"
            raise RunError(error.code, message, path=error.path, details=error.details) from error


def with_fallback(model: Model | str, *fallbacks: Model | str) -> Model:
    """Each call goes to the next model when one fails. Only the last waits long for a retry."""
    if not fallbacks:
        raise ValueError("with_fallback needs at least one model to fall back to")
    return _Fallback(model, *fallbacks)


class _Escalation(Wrapper):
    def __init__(
        self, model: Model | str, stronger: Model | str, min_chars: int, markers: Sequence[str]
    ) -> None:
        super().__init__(model, stronger)
        self._min_chars = min_chars
        self._markers = [_plain(marker) for marker in markers]

    async def generate(self, ctx: Context, request: ModelRequest) -> Reply:
        usual, stronger = self.resolved(ctx)
        reply = await usual.generate(ctx, request)
        if reply.tool_calls or reply.stop_reason != "end":
            return reply
        text = _plain(reply.text)
        short = len(text) < self._min_chars and request.output_schema is None
        if not short and not any(marker in text for marker in self._markers):
            return reply
        place = after(ctx, reply.path, "escalated")
        _switch(place, reply.path, reply.model, stronger.name, "low_confidence")
        return await stronger.generate(place, request)


def with_escalation(
    model: Model | str,
    escalate_to: Model | str,
    *,
    min_response_chars: int = 40,
    low_confidence_markers: Sequence[str] = LOW_CONFIDENCE_MARKERS,
) -> Model:
    """Asks `escalate_to` instead when a final answer is short or has one of the markers."""
    markers = low_confidence_markers
    if isinstance(markers, str) or not all(marker.strip() for marker in markers):
        raise ValueError("low_confidence_markers must be a list of phrases, none of them blank")
    return _Escalation(model, escalate_to, min_response_chars, markers)


def after(ctx: Context, path: str, name: str) -> Context:
    """A place under the step that it follows. Nested wrappers share `ctx`, but never that step."""
    return replace(ctx, path=path or ctx.path).child(name)


def _plain(text: str) -> str:
    return text.strip().casefold().replace("’", "'")


def _switch(ctx: Context, replaced: str, source: str, target: str, reason: str) -> None:
    change = {"from": source, "to": target, "reason": reason}
    if ctx.emit("model.switch", **change):  # once, however often the run is replayed
        ctx.audit("model_switch", **change)
        withdraw(ctx, replaced)
