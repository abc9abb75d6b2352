"""OpenAI's Responses format, with nothing stored at the provider."""

from collections.abc import Callable

from stepfleet.messages import Message, ToolCall
from stepfleet.models.failures import RejectionError
from stepfleet.models.request import ModelRequest
from stepfleet.models.wires import wire
from stepfleet.models.wires.wire import Json, Stream, Wire, count

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class OpenAIResponses(Wire):
    EXTRAS = {
        "text.format": "schema",
        "response_format": "schema",
        "prompt_cache_key": "cache_key",
        "encrypted content is not supported": "include",
    }

    def url(self, base_url: str) -> str:
        return f"{base_url}/responses"

    def start(self, request: ModelRequest, on_text: Callable[[str], None]) -> tuple[bytes, Stream]:
        schema, effort = self.native_schema(request), wire.effort(request)
        # Strict mode is the default here, and would make every optional parameter required.
        tools = [{"type": "function", "strict": False, **vars(spec)} for spec in request.tools]
        shape = {"type": "json_schema", "name": "output", "schema": schema, "strict": False}
        options = {
            "model": self.model_id,
            "stream": True,
            "store": False,
            "include": None if "include" in self.refused else ["reasoning.encrypted_content"],
            "instructions": request.system or None,
            "tools": tools or None,
            "temperature": request.temperature,
            "max_output_tokens": request.max_tokens,
            "reasoning": effort and {"effort": effort},
            "prompt_cache_key": None if "cache_key" in self.refused else wire.cache_key(request),
            "text": schema and {"format": shape},
        }
        to_wire = self._to_wire
        items = [message.encoded(to_wire) for message in request.messages]
        stream = _ResponseStream(self.name, on_text, request.max_tokens)
        return wire.body(b"input", items, options), stream

    def _to_wire(self, message: Message) -> list[Json]:
        if message.role == "tool":
            result = {"call_id": message.tool_call_id, "output": message.content}
            return [{"type": "function_call_output", **result}]
        if message.role != "assistant":
            text = [{"type": "input_text", "text": message.content}]
            images = [
                {"type": "input_image", "image_url": url, "detail": "auto"}
                for url in message.images
            ]
            parts = images if images and not message.content else [*text, *images]
            return [{"type": "message", "role": message.role, "content": parts}]
        items = []
        for entry, part in wire.laid_out(message, self.own_opaque(message).get("layout")):
            kept = entry.get("kept", {})
            if part is None:
                items.append(entry["block"])
            elif isinstance(part, ToolCall):
                call = {"name": wire.valid_name(part), "arguments": wire.valid_arguments(part)}
                items.append({"type": "function_call", "call_id": part.id, **call, **kept})
            elif "id" in kept:  # a reasoning item is refused without the item that followed it
                output = [{"type": "output_text", "text": part, "annotations": []}]
                said = {"role": "assistant", "status": "completed", "content": output}
                items.append({"type": "message", **said, **kept})
            elif part:
                items.append({"type": "message", "role": "assistant", "content": part, **kept})
        return items


class _ResponseStream(Stream):
    """Deltas feed the live text. The answer is read from the finished items."""

    def __init__(self, model: str, on_text: Callable[[str], None], limit: int | None) -> None:
        super().__init__(model, on_text)
        self._limit = limit
        self._streamed: list[str] = []
        self._items: list[Json] = []

    def take(self, event: Json) -> None:
        kind = event.get("type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self._streamed.append(event["delta"])
            self.on_text(event["delta"])
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in _ENDINGS:
            self.take_whole({"status": kind.removeprefix("response."), **event["response"]})
        elif kind == "error" or event.get("error"):
            raise RejectionError(event)

    def take_whole(self, answer: Json) -> None:
        self.usage, self.closed = answer.get("usage") or {}, True
        if answer.get("error") or answer.get("status") not in ("completed", "incomplete"):
            raise RejectionError(answer.get("error") or f"its status is {answer.get('status')}")
        self._items = answer.get("output") or self._items  # some servers leave it empty
        messages = [item for item in self._items if item["type"] == "message"]
        if not messages and self._streamed:
            self._items.append({"type": "message", "content": [{"text": "".join(self._streamed)}]})
        elif not self._streamed:
            self.on_text("".join(map(_text_of, messages)))
        if answer["status"] == "incomplete":
            filtered = (answer.get("incomplete_details") or {}).get("reason") == "content_filter"
            self.stop_reason = "content_filter" if filtered else "max_tokens"
        elif self._limit and count(self.usage, "output_tokens") >= self._limit:
            self.stop_reason = "max_tokens"  # llama.cpp calls such an answer completed
        elif any(part.get("refusal") for item in messages for part in item["content"]):
            self.stop_reason = "refusal"
        else:
            self.stop_reason = "end"

    def tokens(self) -> tuple[int, int, int, int]:
        details = self.usage.get("input_tokens_details")
        return (
            count(self.usage, "input_tokens"),
            count(self.usage, "output_tokens"),
            count(details, "cached_tokens"),
            count(details, "cache_write_tokens"),
        )

    def content(self) -> tuple[str, list[ToolCall], Json | None]:
        texts: list[str] = []
        calls: list[ToolCall] = []
        layout: list[Json] = []
        for item in self._items:
            kept = {name: item[name] for name in ("id", "phase") if item.get(name)}
            if item["type"] == "message":
                texts.append(_text_of(item))
                layout.append({"chars": len(texts[-1]), "kept": kept})
            elif item["type"] == "function_call":
                layout.append({"call": len(calls), "kept": kept})
                calls.append(ToolCall(item["name"], wire.as_json_text(item.get("arguments"))))
            elif item["type"] == "reasoning" and (
                item.get("encrypted_content") or item.get("content")
            ):
                layout.append({"block": {k: v for k, v in item.items() if v is not None}})
        while layout and "block" in layout[-1]:  # reasoning that led to nothing is refused
            layout.pop()
        needed = any("block" in entry or "phase" in entry["kept"] for entry in layout)
        return "".join(texts), calls, {"layout": layout} if needed else None


def _text_of(item: Json) -> str:
    return "".join([part.get("text") or part.get("refusal") or "" for part in item["content"]])
