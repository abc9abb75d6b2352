"""`spec.artifacts`."""

from dataclasses import replace
from typing import Self

from pydantic import Field, model_validator

from stepfleet.errors import ConfigError
from stepfleet.manifests.blocks.base import Block
from stepfleet.tools.artifacts import FETCH_TOOL, Spill
from stepfleet.tools.fetch_artifact import fetch_tool
from stepfleet.tools.tool import Tool

_ALWAYS_SPILT = ("container", "sandbox", "browser")


class Artifacts(Block):
    enabled: bool = False
    """Store any tool's large result. Containers', sandboxes' and browsers' always are."""
    threshold_chars: int = Field(8000, ge=1)
    """A longer result is stored."""
    preview_chars: int = Field(200, ge=0)
    """How much of its start the model sees."""
    default_window_chars: int = Field(4000, ge=1)
    """What `fetch_artifact` gives when the model names no length."""
    max_window_chars: int = Field(16_000, ge=1, le=1_000_000)
    """The most that `fetch_artifact` gives at once."""

    @model_validator(mode="after")
    def _preview_is_no_longer_than_the_threshold(self) -> Self:
        if "preview_chars" in self.model_fields_set and self.preview_chars > self.threshold_chars:
            raise ValueError("preview_chars must not be above threshold_chars")
        return self

    @property
    def spill(self) -> Spill:
        return Spill(self.threshold_chars, min(self.preview_chars, self.threshold_chars))

    def apply(self, tools: list[Tool]) -> list[Tool]:
        """The same tools, set to spill, and `fetch_artifact` if any of them may."""
        tools = [
            replace(tool, spill=self.spill)
            if self.enabled or tool.executor.transport in _ALWAYS_SPILT
            else tool
            for tool in tools
        ]
        if not (self.enabled or any(tool.spill for tool in tools)):
            if changed := self.changed():
                raise ConfigError(f"{changed[0]} has no effect here without `enabled: true`.")
            return tools
        if any(tool.name == FETCH_TOOL for tool in tools):
            raise ConfigError(f"{FETCH_TOOL} is built in. Rename the other tool.")
        return [*tools, fetch_tool(self.default_window_chars, self.max_window_chars)]
