"""A conversation, in no provider's format."""

import re
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from stepfleet.codec import encode_strict, text_of

Role = Literal["system", "user", "assistant", "tool"]

_IMAGE_URL = re.compile(
    r"https?://[^\s/]+\S*|data:image/(png|jpeg|gif|webp);base64,[A-Za-z0-9+/]+={0,2}"
)
_IMAGE_MARKS = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: str = "{}"
    """JSON, exactly as the model wrote it. It may be broken."""
    id: str = ""


@dataclass(frozen=True)
class Message:
    role: Role
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    is_error: bool = False
    pinned: bool = field(default=False, kw_only=True)
    """Stays in what the model is sent, however a long thread is shortened."""
    partial: bool = field(default=False, kw_only=True)
    """The run ended while this text was being written."""
    images: tuple[str, ...] = ()
    """On a user message: what `image` returns."""
    opaque: dict[str, Any] | None = field(default=None, repr=False, compare=False)
    """What one model wants back unchanged, such as its thinking. Never shown to a client."""
    recorded_at = ("", "")
    """The run and step whose result is exactly this message, if any. A copy does not keep it."""

    def __post_init__(self) -> None:
        if self.images and self.role != "user":
            raise ValueError("only a user message can have images")

    def as_result_of(self, run_id: str, path: str) -> Message:
        self.__dict__["recorded_at"] = run_id, path
        return self

    def encoded(self, to_wire: Callable[[Message], list[Any]]) -> bytes:
        """This message in a provider's format, kept so that a long history is encoded once.

        `to_wire` gives a list, and this its items, to be spliced into a JSON array.
        """
        found: tuple[object, bytes] | None = self.__dict__.get("_encoded")
        if found is None or found[0] != to_wire:
            found = self.__dict__["_encoded"] = to_wire, encode_strict(to_wire(self))[1:-1]
        return found[1]

    def to_json(self, *, private: bool = False) -> dict[str, Any]:
        """With `private`, for storage that no client reads."""
        fields = {k: v for k, v in self.__dict__.items() if v and k in self.__dataclass_fields__}
        if not private:
            fields.pop("opaque", None)
        return {**fields, "content": self.content}

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Message:
        calls = tuple(ToolCall(**call) for call in fields.get("tool_calls", ()))
        return Message(**{**fields, "tool_calls": calls, "images": tuple(fields.get("images", ()))})


@dataclass(frozen=True)
class ToolSpec:
    """What a model is told about a tool."""

    name: str
    description: str
    parameters: dict[str, Any] = field(hash=False)


def image(source: str | bytes | Path) -> str:
    """An image for a message, from its URL, its bytes or its file. The provider fetches a URL."""
    if isinstance(source, str):
        if not _IMAGE_URL.fullmatch(source):
            raise ValueError(
                "an image is an http(s) URL, or data:image/png;base64,... (also jpeg, gif, webp)"
            )
        return source
    content = source.read_bytes() if isinstance(source, Path) else source
    for mark, kind in _IMAGE_MARKS.items():
        if content.startswith(mark):
            return f"data:image/{kind};base64,{b64encode(content).decode()}"
    raise ValueError("an image must be PNG, JPEG, GIF or WebP")


def without_reasoning(text: str) -> str:
    """A server with no parser for a model's reasoning leaves it at the start of the answer."""
    return text.partition("</think>")[2] if text.lstrip().startswith("<think>") else text


def as_messages(value: Any) -> list[Message]:
    """A runner's input as a conversation. Anything but messages is one user message."""
    if isinstance(value, Message):
        return [value]
    if isinstance(value, list) and value and all(isinstance(item, Message) for item in value):
        return list(value)
    return [Message("user", text_of(value))]
