"""Each provider's side of its format: the rules for a request, and the events of an answer."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest

from pydantic import TypeAdapter

from tests.support.model_server import NAME, refusal_of


@dataclass
class Says:
    """An answer of 100 input tokens, `cached` of them from the cache, and 10 output tokens."""

    text: str = ""
    calls: tuple = ()
    thinking: str = ""
    stop: str = "end"
    """Also max_tokens, refusal or content_filter; `drop` and `error` break the stream."""
    cached: int = 0
    delay: float = 0


def _pieces(text):
    return [text[at : at + 4] for at in range(0, len(text), 4)]


def _is_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


@cache
def _adapter(format):
    return TypeAdapter(format.event_type())


def stream(format, says, body):
    events = list(format.events(says, body))
    for event in events:
        _adapter(format).validate_python(event)
    if says.stop in ("drop", "error"):
        events = events[: -format.closing_events] + [format.stream_error] * (says.stop == "error")
    lines = [
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
        for event in events
    ]
    return "".join([*lines, format.ending * (says.stop != "drop")]).encode()


class Chat:
    path = "/v1/chat/completions"
    closing_events, ending = 2, "data: [DONE]\n\n"
    stream_error = {"error": {"message": "Overloaded", "type": "server_error"}}

    def request_type(self):
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

        return CompletionCreateParamsStreaming

    def event_type(self):
        from openai.types.chat import ChatCompletionChunk

        return ChatCompletionChunk

    def key(self, headers):
        return headers.get("authorization", "").removeprefix("Bearer ")

    def error(self, message, code):
        return {"error": {"message": message, "type": "invalid_request_error", "code": code}}

    def check(self, body):
        refusal = refusal_of({name: body[name] for name in ("messages", "tools") if name in body})
        assert not refusal, refusal
        for message in body["messages"]:
            for call in message.get("tool_calls", ()):
                assert _is_object(call["function"]["arguments"]), "arguments are no JSON object"

    def events(self, says, body):
        head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": body["model"]}
        field = "refusal" if says.stop == "refusal" else "content"
        deltas = [{"role": "assistant"}, *({field: piece} for piece in _pieces(says.text))]
        for index, call in enumerate(says.calls):
            opening = {
                "id": f"call_{index}",
                "type": "function",
                "function": {"name": call["name"]},
            }
            parts = [{"function": {"arguments": piece}} for piece in _pieces(call["arguments"])]
            deltas += [{"tool_calls": [{"index": index, **part}]} for part in (opening, *parts)]
        for delta in deltas:
            yield {**head, "choices": [{"index": 0, "delta": delta}]}
        finish = {"max_tokens": "length", "content_filter": "content_filter"}.get(says.stop)
        finish = finish or ("tool_calls" if says.calls else "stop")
        yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        usage["prompt_tokens_details"] = {"cached_tokens": says.cached}
        yield {**head, "choices": [], "usage": usage}


class Responses(Chat):
    path = "/v1/responses"
    closing_events, ending = 1, ""
    stream_error = {"type": "error", "code": "server_error", "message": "Overloaded"}

    def request_type(self):
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

        return ResponseCreateParamsStreaming

    def event_type(self):
        from openai.types import responses as r

        return (
            r.ResponseOutputItemDoneEvent
            | r.ResponseTextDeltaEvent
            | r.ResponseRefusalDeltaEvent
            | r.ResponseCompletedEvent
            | r.ResponseIncompleteEvent
        )

    def check(self, body):
        items = body["input"]
        calls = [item for item in items if item["type"] == "function_call"]
        answered = [item["call_id"] for item in items if item["type"] == "function_call_output"]
        assert [call["call_id"] for call in calls] == answered, "calls and outputs do not pair"
        for call in calls:
            assert NAME.fullmatch(call["name"]) and _is_object(call["arguments"]), "invalid call"
        for item, following in zip_longest(items, items[1:], fillvalue={}):
            if item["type"] == "reasoning":
                assert item["encrypted_content"].startswith(body["model"]), "foreign reasoning"
                assert following.get("id"), "reasoning without its required following item"

    def events(self, says, body):
        items, at = [], {"sequence_number": 0, "output_index": 0}
        if says.thinking:
            sealed = f"{body['model']} {says.thinking}"
            items.append(
                {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": sealed}
            )
        if says.text:
            part = {"type": "output_text", "text": says.text, "annotations": []}
            if says.stop == "refusal":
                part = {"type": "refusal", "refusal": says.text}
            message = {"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}
            phase = {"phase": "commentary"} if says.calls and says.thinking else {}
            items.append({**message, "status": "completed", **phase})
            where = {**at, "item_id": "msg_1", "content_index": 0, "logprobs": []}
            for piece in _pieces(says.text):
                yield {"type": f"response.{part['type']}.delta", "delta": piece, **where}
        for index, call in enumerate(says.calls):
            items.append({"type": "function_call", "id": f"fc_{index}", "call_id": "c", **call})
        for item in items:
            yield {"type": "response.output_item.done", "item": item, **at}
        cut = {"max_tokens": "max_output_tokens", "content_filter": "content_filter"}.get(says.stop)
        status = "incomplete" if cut else "completed"
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        usage["input_tokens_details"] = {"cached_tokens": says.cached, "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": 0}
        response = {"id": "r", "object": "response", "created_at": 1, "model": body["model"]}
        response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        response |= {"status": status, "incomplete_details": cut and {"reason": cut}}
        response |= {"output": items, "usage": usage}
        yield {"type": f"response.{status}", "response": response, "sequence_number": 1}


class Messages:
    path = "/v1/messages"
    closing_events, ending = 2, ""
    stream_error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}

    def request_type(self):
        from anthropic.types.message_create_params import MessageCreateParamsStreaming

        return MessageCreateParamsStreaming

    def event_type(self):
        from anthropic.types import RawMessageStreamEvent

        return RawMessageStreamEvent

    def key(self, headers):
        return headers.get("anthropic-version") and headers.get("x-api-key")

    def error(self, message, code):
        return {"type": "error", "error": {"type": code or "api_error", "message": message}}

    def signature(self, body, upto, thinking):
        """Binds a thinking block to the model and to all that came before it."""
        before = [body["model"], body.get("system"), body.get("tools"), body["messages"][:upto]]
        return hashlib.sha256(json.dumps([before, thinking]).encode()).hexdigest()

    def check(self, body):
        asked, turn_began_thinking = [], False
        for index, message in enumerate(body["messages"]):
            blocks = message["content"]
            assert blocks and message["role"] == ("user", "assistant")[index % 2], "roles alternate"
            results = [block.get("tool_use_id") for block in blocks[: len(asked)]]
            assert results == asked, "each tool_use needs its tool_result first in the next message"
            if message["role"] == "user":
                continued = bool(asked)
            elif not continued:
                turn_began_thinking = "thinking" in blocks[0]["type"]
            asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
            for block in blocks:
                assert block.get("text", ".").strip(), "text must not be blank"
                assert re.fullmatch(NAME, block.get("name", "x")), "invalid tool name"
                if block["type"] == "thinking":
                    signature = self.signature(body, index, block["thinking"])
                    assert block["signature"] == signature, "invalid signature in a thinking block"
        if budget := body.get("thinking", {}).get("budget_tokens"):
            assert budget < body["max_tokens"], "max_tokens must be above the budget"
            assert turn_began_thinking or not continued, "the turn must start with thinking"

    def events(self, says, body):
        usage = {"input_tokens": 100 - says.cached, "cache_read_input_tokens": says.cached}
        message = {"id": "m", "type": "message", "role": "assistant", "model": body["model"]}
        message |= {"content": [], "usage": {**usage, "output_tokens": 1}}
        yield {"type": "message_start", "message": message}
        for index, (block, deltas) in enumerate(self._blocks(says, body)):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        stop = says.stop if says.stop in ("max_tokens", "refusal") else None
        delta = {"stop_reason": stop or ("tool_use" if says.calls else "end_turn")}
        usage = {"output_tokens": 10, "input_tokens": None}
        yield {"type": "message_delta", "delta": delta, "usage": usage}
        yield {"type": "message_stop"}

    def _blocks(self, says, body):
        if says.thinking:
            signature = self.signature(body, None, says.thinking)
            deltas = [{"type": "thinking_delta", "thinking": p} for p in _pieces(says.thinking)]
            deltas.append({"type": "signature_delta", "signature": signature})
            yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
        if says.text:
            deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(says.text)]
            yield {"type": "text", "text": ""}, deltas
        if says.thinking:
            yield {"type": "redacted_thinking", "data": f"sealed {says.thinking}"}, []
        for call in says.calls:
            pieces = _pieces(call["arguments"])
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            yield {"type": "tool_use", "id": "toolu_1", "name": call["name"], "input": {}}, deltas


FORMATS = {"openai-chat": Chat(), "openai-responses": Responses(), "anthropic": Messages()}
