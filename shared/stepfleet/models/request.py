"""What a model is asked, and what it answers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal

from stepfleet.messages import Message, ToolCall, ToolSpec

StopReason = Literal["end", "max_tokens", "refusal", "content_filter"]

Guard = Callable[[str], AbstractContextManager[None]]
"""Surrounds each real attempt, given the model's name. It may refuse by raising."""


@dataclass(frozen=True, slots=True)
class ModelRequest:
    messages: Sequence[Message]
    system: str = ""
    tools: Sequence[ToolSpec] = ()
    temperature: float | None = None
    max_tokens: int | None = None
    cache: bool = False
    thinking_budget: int | None = None
    output_schema: dict[str, Any] | None = None
    patience_seconds: float = field(default=inf, compare=False, repr=False)
    """The longest wait for another attempt. A wrapper that has a better plan lowers it."""
    guards: tuple[Guard, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Reply:
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    stop_reason: StopReason = "end"
    input_tokens: int = 0
    """With those read from and written to a cache."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = None
    opaque: dict[str, Any] | None = field(default=None, repr=False)
    model: str = field(default="", compare=False)
    """The model that answered."""
    path: str = field(default="", compare=False)
    """The step that recorded the answer."""
    parsed: tuple[Any] | None = None
    """The validated value, if the request had an output type. In a tuple, as it may be null."""
    recorded_in: str = field(default="", init=False, compare=False, repr=False)
    """The run that recorded it. Empty in a copy, which may differ from what `path` holds."""

    @staticmethod
    def from_record(record: dict[str, Any], run_id: str, path: str) -> Reply:
        calls = tuple([ToolCall(**call) for call in record["tool_calls"]])
        reply = Reply(**{**record, "tool_calls": calls}, path=path)
        object.__setattr__(reply, "recorded_in", run_id)
        return reply

    @property
    def message(self) -> Message:
        message = Message("assistant", self.text, self.tool_calls, opaque=self.opaque)
        return message.as_result_of(self.recorded_in, self.path)

    @property
    def output(self) -> Any:
        return self.parsed[0] if self.parsed else self.text
