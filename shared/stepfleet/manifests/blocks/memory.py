"""`spec.memory`, `spec.session`, `spec.procedural_memory` and `spec.tools_retrieval`."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from stepfleet.errors import ConfigError
from stepfleet.manifests.blocks.base import Block, Switched
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.problems import at
from stepfleet.memory.embedders import embedder_name
from stepfleet.memory.long_term import memory_tools
from stepfleet.memory.procedures import procedure_tool, with_examples, with_procedures
from stepfleet.memory.retrieval import ToolRetrieval
from stepfleet.memory.sessions import with_session
from stepfleet.memory.strategies import parse_strategy
from stepfleet.models.model import Model
from stepfleet.runners.runner import Runner
from stepfleet.runners.turns import TurnHook
from stepfleet.tools.tool import Tool


class Memory(Block):
    checkpointer: Literal["redis", "do", "agentcore", "sqlite", "none"] = "redis"
    """`none` keeps no thread. All the others keep threads in Redis."""
    store: Literal["none", "redis", "vectorize", "agentcore"] = "none"
    """All but `none` give the model `memory_remember` and `memory_recall`, kept in Redis."""

    def tools(self, agent: str, deps: BuildDeps) -> list[Tool]:
        if self.store == "none":
            return []
        embedder_name(None, deps.runtime)
        return memory_tools(agent=agent)


def _strategy(text: str) -> str:
    parse_strategy(text)
    return text


class Session(Block):
    strategy: Annotated[str, AfterValidator(_strategy)] = "full_replay"
    """Which earlier messages are sent: all, or `windowed:N`, `summarizing:N` or `semantic:N`."""

    def check(self, deps: BuildDeps, has_model: bool) -> None:
        name, _ = parse_strategy(self.strategy)
        with at("strategy"):
            if name == "semantic":
                embedder_name(None, deps.runtime)
            if name == "summarizing" and not (has_model or deps.runtime.settings.default_model):
                raise ConfigError("this pattern has no model for summaries. Set default_model.")

    def wrap(self, runner: Runner, model: Model | str | None) -> Runner:
        """A sub-agent that names no strategy follows its parent's."""
        if "strategy" not in self.model_fields_set:
            return runner
        return with_session(runner, self.strategy, model=model)


class ProceduralMemory(Switched):
    enabled: bool = False
    """Keep the tool calls that met each request, and give the model `recall_procedure`."""
    top_k: int = Field(3, ge=1, le=50)
    """How many procedures `recall_procedure` returns."""
    embedding_model: str | None = None
    """By default, the setting of that name."""

    def tools(self, agent: str, deps: BuildDeps) -> list[Tool]:
        if not self.enabled:
            return []
        with at("embedding_model" if self.embedding_model else "enabled"):
            embedder_name(self.embedding_model, deps.runtime)
        return [procedure_tool(self.top_k, agent=agent, embedding_model=self.embedding_model)]

    def wrap(self, runner: Runner, agent: str) -> Runner:
        return with_procedures(runner, agent=agent) if self.enabled else runner

    def guide(self, planner: Runner, count: int) -> Runner:
        if not (self.enabled and count):
            return planner
        return with_examples(planner, count, self.embedding_model)


class ToolsRetrieval(Switched):
    enabled: bool = False
    """Each turn, offer only the tools that are nearest to the latest messages."""
    top_k: int = Field(20, ge=1)
    """How many, besides the built-in ones."""
    model: str | None = None
    """By default, the setting `embedding_model`."""

    def hooks(self, built_in: Iterable[str], react_mode: str, deps: BuildDeps) -> list[TurnHook]:
        if not self.enabled:
            return []
        with at("model" if self.model else "enabled"):
            embedder_name(self.model, deps.runtime)
        if react_mode == "classic":
            raise ConfigError("react_mode classic fixes the tools on the first turn. Use dynamic.")
        return [ToolRetrieval(self.top_k, embedding_model=self.model, always=built_in)]
