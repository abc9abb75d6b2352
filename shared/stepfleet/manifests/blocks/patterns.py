"""The options of the built-in patterns. Each block has its pattern's name."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from stepfleet.manifests.blocks.base import Block
from stepfleet.manifests.blocks.model import OutputSchema

Prompt = Annotated[str, Field(pattern=r"\S")]
Callback = Annotated[str, Field(description="The name of a function that has `@app.callback`.")]


class Reflect(Block):
    verifier_model: str | None = None
    """By default, `model`."""
    threshold: float = Field(0.7, ge=0, le=1)
    """The lowest score that passes."""
    max_iterations: int = Field(2, ge=1, le=100)
    """The most attempts."""
    criteria: str = ""
    """What the verifier scores against."""


class PlanExecute(Block):
    planner_model: str | None = None
    """By default, `model`."""
    executor_model: str | None = None
    """By default, `model`."""
    max_subtasks: int = Field(8, ge=1, le=100)
    """The most that a plan may have."""
    replan_on_failure: bool = True
    """Plan again when a subtask fails."""
    max_replans: int = Field(2, ge=0, le=100)
    """How many times it may plan again."""
    planner_few_shots: int = Field(3, ge=0, le=50)
    """With `procedural_memory`: how many similar past plans the planner is shown."""
    executor_recursion_limit: int = Field(6, ge=1, le=1000)
    """The most model turns that one subtask may take."""

    @model_validator(mode="after")
    def _replans_have_an_effect(self) -> Self:
        if not self.replan_on_failure and self.max_replans and "max_replans" in self.changed():
            raise ValueError("max_replans has no effect with `replan_on_failure: false`")
        return self


class Reflection(Block):
    proposer_prompt: Prompt
    critic_prompt: Prompt
    until_critique_contains: Prompt = "DONE"
    """A critique that holds this text ends the loop."""
    max_iterations: int = Field(3, ge=1, le=100)
    """The most drafts."""
    critic_model: str | None = None
    """By default, `model`."""


class Tot(Block):
    thought_prompt: Prompt
    depth: int = Field(ge=1, le=100)
    """How many levels of thoughts."""
    branching_factor: int = Field(ge=2, le=100)
    """How many thoughts follow each one that is kept."""
    beam_width: int = Field(1, ge=1, le=100)
    """How many of the best are kept at each level."""
    score: Callback


class MapReduce(Block):
    map_prompt: Prompt
    map_schema: OutputSchema | None = None
    """The JSON Schema that each shard's result must match."""
    split: Callback
    reduce: Callback | None = None
    """The name of a callback that combines the results."""
    reduce_prompt: Prompt | None = None
    """Has the model combine the results, in place of `reduce`."""
    shard_count: int | None = Field(None, ge=2)
    concurrency: int = Field(32, ge=1, le=1000)
    """How many shards are under way at once."""
    on_error: Literal["fail", "collect"] = "fail"
    """Whether a failed shard fails the run, or the others go on."""

    @model_validator(mode="after")
    def _has_one_reducer(self) -> Self:
        if (self.reduce is None) == (self.reduce_prompt is None):
            raise ValueError("give either reduce or reduce_prompt")
        return self


class SelfConsistency(Block):
    samples: int = Field(ge=2, le=100)
    """How many answers vote."""
    extract: Callback | None = None
    """The name of a callback that takes the vote from an answer."""


class Debate(Block):
    proposer_prompt: Prompt
    critic_prompt: Prompt
    judge_prompt: Prompt
    rounds: int = Field(1, ge=1, le=100)


class Swarm(Block):
    route: Callback
    max_handoffs: int = Field(10, ge=1, le=1000)
    """How many times the turn may pass between agents."""
