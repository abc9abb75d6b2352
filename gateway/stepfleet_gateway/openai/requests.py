"""From a Chat Completions request to a run's."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from stepfleet.errors import RefusedError
from stepfleet.runs import InputMessage, RunRequest
from stepfleet.validation import Strict, explain_all

_CHANGE_NOTHING: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "top_p": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logprobs": (False,),
    "logit_bias": ({},),
    "stop": ([],),
    "tools": ([],),
    "tool_choice": ("auto",),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "service_tier": ("auto",),
    "store": (False,),
}


class OpenAIMessage(InputMessage):
    @model_validator(mode="before")
    @classmethod
    def _from_openai(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        # Clients send an answer back as they got it, with every empty field.
        fields = {name: value for name, value in fields.items() if value not in (None, [])}
        if fields.get("role") == "developer":
            fields["role"] = "system"
        if isinstance(calls := fields.get("tool_calls"), list):
            fields["tool_calls"] = [_flattened(call) for call in calls]
        return fields


class StreamOptions(Strict):
    include_usage: bool = False


class CompletionRequest(BaseModel):
    """Any other parameter is refused, unless it is null or its value changes nothing."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)

    model: str = Field(min_length=1, max_length=128)
    """The agent's name."""
    messages: list[OpenAIMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    metadata: dict[str, str] | None = None
    """Becomes the run's `metadata`, together with `user`."""
    user: str | None = None

    def as_run(self, thread_id: str | None) -> RunRequest:
        for name, value in (self.model_extra or {}).items():
            if value is not None and value not in _CHANGE_NOTHING.get(name, ()):
                raise _unsupported(name[:100])
        metadata = (self.metadata or {}) | ({"user": self.user} if self.user else {})
        messages: list[InputMessage] = list(self.messages)
        try:
            return RunRequest(
                agent=self.model, input=messages, thread_id=thread_id, metadata=metadata
            )
        except ValidationError as error:
            problems = " ".join(explain_all(error.errors(), RunRequest))
            named = problems.replace("input", "messages").replace("thread_id", "x-thread-id")
            raise RefusedError(400, "invalid_request", named) from None


def _flattened(call: Any) -> Any:
    match call:
        case {"id": id, "function": {"name": name, "arguments": arguments}}:
            return {"id": id, "name": name, "arguments": arguments}
    raise ValueError("a tool call needs an id, and a function with a name and arguments")


def _unsupported(name: str) -> RefusedError:
    reason = f"{name} is not supported: an agent sets its own model and tools. Leave it out."
    refusal = RefusedError(400, "unsupported_parameter", reason)
    refusal.members = {"param": name}
    return refusal
