"""Anthropic's Messages format."""

from collections.abc import Callable, Sequence
from itertools import groupby
from operator import itemgetter
from zlib import crc32

from stepfleet.codec import encode_strict
from stepfleet.messages import Message, ToolCall
from stepfleet.models.failures import RejectionError
from stepfleet.models.request import ModelRequest, StopReason
from stepfleet.models.wires import wire
from stepfleet.models.wires.wire import Json, Stream, Wire, count

DEFAULT_MAX_TOKENS = 8192
"""The format needs a limit. A thinking budget is added to it."""

_CACHE = {"type": "ephemeral"}
_STOP_REASONS: dict[str, StopReason] = {"max_tokens": "max_tokens", "refusal": "refusal"}
_NOT_AN_ANSWER = {
    "model_context_window_exceeded": "the answer filled the context window",
    "pause_turn": "the turn was paused",
}
_FIELD_OF_DELTA = {
    "text_delta": "text",
    "input_json_delta": "partial_json",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
}


class Anthropic(Wire):
    EXTRAS = {"output_config.format": "schema", "thinking.type.enabled": "budget"}

    def url(self, base_url: str) -> str:
        return f"{base_url.removesuffix('/v1')}/v1/messages"

    def headers(self, api_key: str | None) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": api_key} if api_key else {})

    def start(self, request: ModelRequest, on_text: Callable[[str], None]) -> tuple[bytes, Stream]:
        tools = [
            {"name": spec.name, "description": spec.description, "input_schema": spec.parameters}
            for spec in request.tools
        ]
        prefix = _Prefix(encode_strict([request.system, tools]))
        mid_turn = thought = False
        for message in request.messages:
            bound_to = message.opaque and self.own_opaque(message).get("bound_to")
            fresh = bound_to is not None and bound_to == prefix.checksum()
            if message.role == "assistant":
                thought, mid_turn = thought if mid_turn else fresh, bool(message.tool_calls)
            if blocks := message.encoded(_with_thinking if fresh else _without_thinking):
                prefix.parts.append((message.role == "assistant", blocks))

        system: Json = {"type": "text", "text": request.system}
        if request.cache:  # a mark of its own lets other conversations share the prompt and tools
            system["cache_control"] = _CACHE
        options = {
            "model": self.model_id,
            "stream": True,
            "max_tokens": request.max_tokens or DEFAULT_MAX_TOKENS + (request.thinking_budget or 0),
            "system": [system] if request.system.strip() else None,
            "cache_control": _CACHE if request.cache else None,
            "tools": tools or None,
            "temperature": request.temperature,
            **self._output_and_thinking(request, can_think=thought or not mid_turn),
        }
        body = wire.body(b"messages", _turns(prefix.parts), options)
        return body, _MessageStream(self.name, on_text, prefix)

    def _output_and_thinking(self, request: ModelRequest, can_think: bool) -> Json:
        config: Json = {}
        thinking: Json | None = None
        schema = self.native_schema(request)
        if schema and schema.get("additionalProperties") is False:  # open objects are refused
            config["format"] = {"type": "json_schema", "schema": schema}
        if request.thinking_budget and "budget" in self.refused:
            thinking, config["effort"] = {"type": "adaptive"}, wire.effort(request)
        elif request.thinking_budget and can_think:
            # A tool loop that began without thinking, or has lost it, must end without.
            thinking = {"type": "enabled", "budget_tokens": request.thinking_budget}
        return {"thinking": thinking, "output_config": config or None}


class _Prefix:
    """All that precedes a point of a request. A thinking block is valid only after its own."""

    def __init__(self, head: bytes) -> None:
        self.parts: list[tuple[bool, bytes]] = []
        """Whether each message is the assistant's, and its blocks."""
        self._sum, self._summed = crc32(head), 0

    def checksum(self) -> int:
        for _, blocks in self.parts[self._summed :]:
            self._sum = crc32(blocks, self._sum)
        self._summed = len(self.parts)
        return self._sum


def _turns(parts: Sequence[tuple[bool, bytes]]) -> list[bytes]:
    """Roles alternate, from the user, and all results of a turn share one message."""
    if parts and parts[0][0]:
        parts = [(False, b'{"type":"text","text":"(The conversation begins.)"}'), *parts]
    return [
        b'{"role":"%b","content":[%b]}'
        % (b"assistant" if assistant else b"user", b",".join([blocks for _, blocks in group]))
        for assistant, group in groupby(parts, itemgetter(0))
    ]


def _with_thinking(message: Message) -> list[Json]:
    return _blocks(message, (message.opaque or {})["layout"])


def _without_thinking(message: Message) -> list[Json]:
    return _blocks(message, None)


def _blocks(message: Message, layout: list[Json] | None) -> list[Json]:
    if message.role == "tool":
        result = {"tool_use_id": message.tool_call_id, "content": message.content or "(empty)"}
        return [{"type": "tool_result", **result, "is_error": message.is_error}]
    blocks = [{"type": "image", "source": _source(url)} for url in message.images]
    for entry, part in wire.laid_out(message, layout):
        if part is None:
            blocks.append(entry["block"])
        elif isinstance(part, ToolCall):
            call: Json = {"id": part.id, "name": wire.valid_name(part)}
            call["input"] = wire.parsed_arguments(part.arguments) or {}
            blocks.append({"type": "tool_use", **call})
        elif part.strip():  # blank text is refused
            blocks.append({"type": "text", "text": part})
    if not blocks and message.role != "assistant":
        return [{"type": "text", "text": "(empty)"}]
    return blocks


def _source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "base64", "media_type": media_type, "data": data}


class _MessageStream(Stream):
    def __init__(self, model: str, on_text: Callable[[str], None], prefix: _Prefix) -> None:
        super().__init__(model, on_text)
        self._prefix = prefix
        self._blocks: dict[int, tuple[Json, dict[str, list[str]]]] = {}

    def take(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            if name := _FIELD_OF_DELTA.get(event["delta"]["type"]):
                piece = event["delta"][name]
                self._blocks[event["index"]][1].setdefault(name, []).append(piece)
                if name == "text":
                    self.on_text(piece)
        elif kind == "content_block_start":
            self._open(event["index"], event["content_block"])
        elif kind == "message_start":
            self._count(event["message"])
        elif kind == "message_delta":
            self._count(event)
            self._stop(event["delta"].get("stop_reason"))
        elif kind == "message_stop":
            self.closed = True
        elif kind == "error" or event.get("error"):
            raise RejectionError(event)

    def take_whole(self, answer: Json) -> None:
        self.take(answer)
        for index, block in enumerate(answer["content"]):
            self._open(index, block)
        self._count(answer)
        self._stop(answer["stop_reason"])

    def tokens(self) -> tuple[int, int, int, int]:
        usage = self.usage
        read = count(usage, "cache_read_input_tokens")
        written = count(usage, "cache_creation_input_tokens")
        input = count(usage, "input_tokens") + read + written
        return input, count(usage, "output_tokens"), read, written

    def content(self) -> tuple[str, list[ToolCall], Json | None]:
        texts: list[str] = []
        calls: list[ToolCall] = []
        layout: list[Json] = []
        for start, pieces in self._blocks.values():
            added = {name: (start.get(name) or "") + "".join(each) for name, each in pieces.items()}
            block = start | added
            if block["type"] == "text":
                texts.append(block.get("text", ""))
                layout.append({"chars": len(texts[-1])})
            elif block["type"] == "tool_use":
                arguments = block.get("partial_json") or wire.as_json_text(block.get("input"))
                layout.append({"call": len(calls)})
                calls.append(ToolCall(block["name"], arguments))
            elif block["type"] == "redacted_thinking" or block.get("signature"):
                layout.append({"block": block})
        opaque = None
        if (calls or any(map(str.strip, texts))) and any("block" in entry for entry in layout):
            opaque = {"layout": layout, "bound_to": self._prefix.checksum()}
        return "".join(texts), calls, opaque

    def _open(self, index: int, block: Json) -> None:
        self._blocks[index] = block, {}
        if block.get("text"):
            self.on_text(block["text"])

    def _count(self, holder: Json) -> None:
        self.usage |= {name: n for name, n in (holder.get("usage") or {}).items() if n is not None}

    def _stop(self, reason: str | None) -> None:
        if reason in _NOT_AN_ANSWER:
            raise RejectionError(_NOT_AN_ANSWER[reason])
        if reason:
            self.stop_reason = _STOP_REASONS.get(reason, "end")
