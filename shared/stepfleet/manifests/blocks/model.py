"""`spec.model` and `spec.output_schema`."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from stepfleet.errors import ConfigError
from stepfleet.manifests.blocks.base import Block, Switched
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.problems import Problems
from stepfleet.models.model import Model
from stepfleet.models.output import OutputType
from stepfleet.models.resolve import check_model_name
from stepfleet.models.wrappers import (
    LOW_CONFIDENCE_MARKERS,
    MIN_THINKING_BUDGET,
    with_escalation,
    with_fallback,
    with_options,
)

OutputSchema = Annotated[dict[str, Any], AfterValidator(lambda schema: OutputType(schema).schema)]


class ConfidenceEscalation(Switched):
    escalate_to: str | None = None
    """The model to ask instead, when a final answer is short or has one of the markers."""
    min_response_chars: int = Field(40, ge=0)
    """An answer with fewer is short."""
    low_confidence_markers: list[Annotated[str, Field(pattern=r"\S")]] = [*LOW_CONFIDENCE_MARKERS]
    """Phrases that show doubt."""

    @model_validator(mode="after")
    def _has_a_target(self) -> Self:
        if self.enabled and not self.escalate_to:
            raise ValueError("name the stronger model in escalate_to")
        return self


class ModelBlock(Block):
    id: str | None = None
    """`provider/model` or a model's name. By default, the `default_model` setting."""
    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: int | None = Field(None, ge=1)
    cache: bool = False
    """Asks the provider to cache the prompt."""
    thinking_budget: int | None = Field(None, ge=MIN_THINKING_BUDGET)
    """About how many tokens the model may think for."""
    fallbacks: list[str] = Field([], max_length=10)
    """Asked in turn when the model before has failed."""
    confidence_escalation: ConfidenceEscalation = ConfidenceEscalation()

    @model_validator(mode="after")
    def _thinking_leaves_room(self) -> Self:
        if self.max_tokens and self.max_tokens <= (self.thinking_budget or 0):
            raise ValueError("max_tokens includes thinking, so it must be above thinking_budget")
        return self

    def or_else(self, lent: ModelBlock) -> ModelBlock:
        """With no `id` of its own, the lent model, under the options that this block states."""
        if self.id:
            return self
        stated = self.model_dump(exclude_unset=True, exclude_none=True)
        try:
            return ModelBlock.model_validate(lent.model_dump(exclude_unset=True) | stated)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise ConfigError(f"its model's options do not fit this model: {reason}.") from None

    def build(self, deps: BuildDeps) -> dict[str, Any]:
        """`model` and its options, as keyword arguments that `Agent` and `LLMCall` both take."""
        name = self.id or deps.runtime.settings.default_model or ""
        self._check_names(name, deps)
        model: Model | str = with_fallback(name, *self.fallbacks) if self.fallbacks else name
        if (escalation := self.confidence_escalation).enabled and escalation.escalate_to:
            model = with_escalation(
                model,
                escalation.escalate_to,
                min_response_chars=escalation.min_response_chars,
                low_confidence_markers=escalation.low_confidence_markers,
            )
        if self.cache or self.thinking_budget:
            model = with_options(model, cache=self.cache, thinking_budget=self.thinking_budget)
        return {"model": model, "temperature": self.temperature, "max_tokens": self.max_tokens}

    def _check_names(self, name: str, deps: BuildDeps) -> None:
        problems = Problems()
        with problems.at("id"):
            if not name:
                raise ConfigError("name a model here, or set default_model.")
            check_model_name(name, deps.runtime)
        for index, fallback in enumerate(self.fallbacks):
            with problems.at("fallbacks", index):
                check_model_name(fallback, deps.runtime)
        if stronger := self.confidence_escalation.escalate_to:
            with problems.at("confidence_escalation", "escalate_to"):
                check_model_name(stronger, deps.runtime)
        problems.check()
