"""OpenAI's Chat Completions format, which most other servers speak too."""

from collections.abc import Callable

from stepfleet.codec import encode_strict
from stepfleet.messages import Message
from stepfleet.models.request import ModelRequest
from stepfleet.models.wires import wire
from stepfleet.models.wires.chat_stream import ChatStream
from stepfleet.models.wires.wire import Json, Stream, Wire


class OpenAIChat(Wire):
    EXTRAS = {
        "stream_options": "stream_options",
        "response_format": "schema",
        "prompt_cache_key": "cache_key",
        "use 'max_completion_tokens'": "max_tokens",
    }

    def url(self, base_url: str) -> str:
        return f"{base_url}/chat/completions"

    def start(self, request: ModelRequest, on_text: Callable[[str], None]) -> tuple[bytes, Stream]:
        refused, schema = self.refused, self.native_schema(request)
        tools = [{"type": "function", "function": vars(spec)} for spec in request.tools]
        options = {
            "model": self.model_id,
            "stream": True,
            "stream_options": None if "stream_options" in refused else {"include_usage": True},
            "tools": tools or None,
            "temperature": request.temperature,
            "max_completion_tokens" if "max_tokens" in refused else "max_tokens": (
                request.max_tokens
            ),
            "reasoning_effort": wire.effort(request),
            "prompt_cache_key": None if "cache_key" in refused else wire.cache_key(request),
            "response_format": schema
            and {"type": "json_schema", "json_schema": {"name": "output", "schema": schema}},
        }
        to_wire = self._to_wire
        messages = [message.encoded(to_wire) for message in request.messages]
        if request.system:
            messages.insert(0, encode_strict({"role": "system", "content": request.system}))
        return wire.body(b"messages", messages, options), ChatStream(self.name, on_text)

    def _to_wire(self, message: Message) -> list[Json]:
        opaque = self.own_opaque(message)
        sent: Json = {**opaque.get("fields", {}), "role": message.role, "content": message.content}
        if message.images:
            text = [{"type": "text", "text": message.content}] if message.content else []
            images = [{"type": "image_url", "image_url": {"url": url}} for url in message.images]
            sent["content"] = [*text, *images]
        if message.tool_calls:
            sent["content"] = message.content or None
            sent["tool_calls"] = [
                {
                    **opaque.get("calls", {}).get(str(index), {}),
                    "id": call.id,
                    "type": "function",
                    "function": {
                        "name": wire.valid_name(call),
                        "arguments": wire.valid_arguments(call),
                    },
                }
                for index, call in enumerate(message.tool_calls)
            ]
        if message.tool_call_id:
            sent["tool_call_id"] = message.tool_call_id
        return [sent]
