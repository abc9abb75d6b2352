"""What blocks have in common."""

from abc import abstractmethod
from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from stepfleet.manifests.deps import BuildDeps
from stepfleet.messages import ToolSpec
from stepfleet.tools.tool import NAME_PATTERN, Executor, Tool
from stepfleet.validation import Strict


class Block(Strict):
    """A field's docstring is its description in the JSON Schema."""

    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    def changed(self) -> list[str]:
        """The fields that differ from their defaults."""
        fields = type(self).model_fields
        return [name for name, value in self if value != fields[name].default]


class Switched(Block):
    enabled: bool = False

    @model_validator(mode="after")
    def _options_have_an_effect(self) -> Self:
        if not self.enabled and (changed := self.changed()):
            raise ValueError(f"{changed[0]} has no effect without `enabled: true`")
        return self


class ToolSource(Block):
    """Gives the agent tools. A list of them in `Spec` needs no more wiring."""

    @abstractmethod
    def build_tools(self, deps: BuildDeps) -> list[Tool]:
        """Raises `ConfigError`. Inside `with at("field")`, the error names that field."""


class RemoteTool(ToolSource):
    """One tool that runs elsewhere."""

    name: str = Field(pattern=f"^{NAME_PATTERN.pattern}$")
    """The tool's name, as the model sees it."""
    description: str = ""
    """Tells the model when to use the tool."""
    args_schema: dict[str, Any] | None = None
    """The JSON Schema of the arguments. The model gets it unchanged."""
    fatal: bool = False
    """A failure ends the run, where the model would otherwise be told."""
    idempotent: bool = False
    """Safe to run again after a crash. Any other tool runs at most once."""

    def tool(
        self,
        executor: Executor,
        timeout: float,
        description: str = "",
        args_schema: dict[str, Any] | None = None,
    ) -> Tool:
        """`description` and `args_schema` serve where the manifest gives none."""
        schema = self.args_schema or args_schema or {"type": "object"}
        spec = ToolSpec(self.name, self.description or description, schema)
        return Tool(spec, executor, timeout, self.idempotent, self.fatal)
