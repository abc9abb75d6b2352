"""What the formats have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar

from pydantic_core import from_json

from stepfleet.codec import digest, encode_strict
from stepfleet.messages import Message, ToolCall
from stepfleet.models.request import ModelRequest, Reply, StopReason

Json = dict[str, Any]

_MAX_TOKENS = 10**12
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


class Stream(ABC):
    """Gathers one answer."""

    def __init__(self, model: str, on_text: Callable[[str], None]) -> None:
        self.model = model
        self._on_text = on_text
        self.closed = False
        """Whether the server has said that nothing follows."""
        self.stop_reason: StopReason | None = None
        self.usage: Json = {}

    @abstractmethod
    def take(self, event: Json) -> None:
        """Raises `RejectionError` if the event is an error."""

    @abstractmethod
    def take_whole(self, answer: Json) -> None:
        """From a server that ignored `stream`."""

    @abstractmethod
    def tokens(self) -> tuple[int, int, int, int]:
        """Input (all of it), output, cache reads and cache writes, so far."""

    @abstractmethod
    def content(self) -> tuple[str, list[ToolCall], Json | None]:
        """The text, the calls, and what to send back unchanged."""

    def on_text(self, text: Any) -> None:
        if not isinstance(text, str):
            raise ValueError("its text is not a string")
        self._on_text(text)

    def take_done(self) -> None:
        self.closed = True

    def reply(self, cost_usd: float | None) -> Reply:
        if self.stop_reason is None:
            raise ValueError("it ended before the answer did")
        text, calls, opaque = self.content()
        if not all(isinstance(part, str) for call in calls for part in (call.name, call.arguments)):
            raise ValueError("a tool call's name or arguments are not a string")
        opaque = opaque and {**opaque, "model": self.model}
        return Reply(text, tuple(calls), self.stop_reason, *self.tokens(), cost_usd, opaque)


class Wire(ABC):
    EXTRAS: ClassVar[Mapping[str, str]] = {}
    """Parts of a request that we can do without, by the words with which a server refuses them."""

    def __init__(self, name: str, model_id: str) -> None:
        self.name = name
        self.model_id = model_id
        self.refused: set[str] = set()
        """The extras that this server has refused."""

    @abstractmethod
    def url(self, base_url: str) -> str: ...

    @abstractmethod
    def start(self, request: ModelRequest, on_text: Callable[[str], None]) -> tuple[bytes, Stream]:
        """The body to send, and the reader of its answer."""

    def headers(self, api_key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {api_key}"} if api_key else {}

    def own_opaque(self, message: Message) -> Json:
        """Another model's blocks would be refused, so they stay behind."""
        opaque = message.opaque
        return opaque if opaque and opaque["model"] == self.name else {}

    def native_schema(self, request: ModelRequest) -> Json | None:
        """The schema for the server to enforce. Beside tools, that would silence their calls."""
        schema = request.output_schema
        usable = schema and schema.get("type") == "object" and not request.tools
        return schema if usable and "schema" not in self.refused else None


def body(key: bytes, items: Iterable[bytes], options: Json) -> bytes:
    """A JSON object of the options that are set, with the encoded `items` as an array at `key`."""
    rest = encode_strict({name: value for name, value in options.items() if value is not None})
    return b'{"%b":[%b],%b' % (key, b",".join(filter(None, items)), rest[1:])


def valid_name(call: ToolCall) -> str:
    """A model may make a name up, and a provider refuses a history that has an invalid one."""
    return _NOT_IN_A_NAME.sub("_", call.name[:64]) or "unnamed"


def parsed_arguments(text: str) -> Json | None:
    with suppress(ValueError):
        if isinstance(arguments := from_json(text, allow_inf_nan=False), dict):
            return arguments
    return None


def valid_arguments(call: ToolCall) -> str:
    """Broken ones are left out. The call's result says what was wrong with them."""
    return "{}" if parsed_arguments(call.arguments) is None else call.arguments


def as_json_text(arguments: Any) -> str:
    """Some servers send an object where the format has its text."""
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return encode_strict(arguments).decode()


def effort(request: ModelRequest) -> str | None:
    """A thinking budget, for formats that have only levels."""
    if (budget := request.thinking_budget) is None:
        return None
    return "low" if budget <= 2048 else "medium" if budget <= 8192 else "high"


def cache_key(request: ModelRequest) -> str | None:
    """Steers requests that start alike to the same cache."""
    return digest(encode_strict([request.system, request.tools])) if request.cache else None


def count(usage: Json | None, name: str) -> int:
    if not (usage and (given := usage.get(name))):
        return 0
    if (tokens := int(given)) > _MAX_TOKENS:
        raise ValueError(f"its {name} is past belief")
    return max(tokens, 0)


def laid_out(message: Message, layout: list[Json] | None) -> Iterator[tuple[Json, Any]]:
    """Each entry of a message's layout with its content: a piece of text, a call or None.

    A layout keeps the order of an answer's parts without a second copy of them: an entry has
    `chars`, `call` or a whole `block`. One that no longer fits its message is ignored.
    """
    text, calls = message.content, message.tool_calls
    if (
        not layout
        or sum(entry.get("chars", 0) for entry in layout) != len(text)
        or sum("call" in entry for entry in layout) != len(calls)
    ):
        layout = [{"chars": len(text)}, *({"call": index} for index in range(len(calls)))]
    for entry in layout:
        if "chars" in entry:
            yield entry, text[: entry["chars"]]
            text = text[entry["chars"] :]
        else:
            yield entry, calls[entry["call"]] if "call" in entry else None
