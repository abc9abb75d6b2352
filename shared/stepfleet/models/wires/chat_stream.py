"""Reads a Chat Completions stream, with the liberties that compatible servers take."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from stepfleet.messages import ToolCall
from stepfleet.models.failures import RejectionError
from stepfleet.models.request import StopReason
from stepfleet.models.wires.wire import Json, Stream, as_json_text, count, parsed_arguments

_STOP_REASONS: dict[str, StopReason] = {
    "length": "max_tokens",
    "max_tokens": "max_tokens",
    "model_length": "max_tokens",
    "refusal": "refusal",
    "content_filter": "content_filter",
    "safety": "content_filter",
    "recitation": "content_filter",
    "prohibited_content": "content_filter",
    "sensitive": "content_filter",
}
_FAILED = (
    "error",
    "abort",
    "insufficient_system_resource",
    "malformed_function_call",
    "function_call_filter",
)


@dataclass(slots=True)
class _Call:
    id: str | None
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)

    def is_followed_by(self, id: str | None, name: str, arguments: str) -> bool:
        """Whether a delta at this call's index, or at none, opens another call.

        In doubt it does not: a call that was made up would have a real effect.
        """
        if not (name and self.name):
            return False
        new_id = bool(id and self.id and id != self.id)
        if name != self.name:
            return new_id or bool(self.pieces)
        if new_id:
            return self._is_complete() if self.pieces else not arguments
        reopens = arguments.startswith("{") and self._is_complete()
        return reopens and self.arguments() not in ("{}", arguments)

    def arguments(self) -> str:
        pieces = self.pieces
        joined = "".join(pieces)
        if len(pieces) < 2 or parsed_arguments(joined) is not None:
            return joined
        # Some servers send all so far in each chunk, or the whole once more, or "{}" to begin.
        last, before = pieces[-1], "".join(pieces[:-1])
        if all(b.startswith(a) for a, b in pairwise(pieces)):
            return last
        if (whole := parsed_arguments(last)) is not None and whole == parsed_arguments(before):
            return last
        return joined.removeprefix("{}") if pieces[0] == "{}" else joined

    def _is_complete(self) -> bool:
        closed = bool(self.pieces) and self.pieces[-1].rstrip().endswith("}")
        return closed and parsed_arguments(self.arguments()) is not None


class ChatStream(Stream):
    def __init__(self, model: str, on_text: Callable[[str], None]) -> None:
        super().__init__(model, on_text)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_details: list[Json] = []
        self._refused = False
        self._calls: list[_Call] = []
        self._at_index: dict[Any, _Call] = {}

    def take(self, event: Json) -> None:
        if event.get("error") or event.get("object") == "error":
            raise RejectionError(event)
        self.usage = event.get("usage") or self.usage
        for choice in event.get("choices") or ():
            if delta := choice.get("delta"):
                self._take_delta(delta)
            if finish := choice.get("finish_reason"):
                self._finish(finish, choice)

    def take_whole(self, answer: Json) -> None:
        choices = [{**choice, "delta": choice["message"]} for choice in answer.get("choices") or ()]
        self.take({**answer, "choices": choices})
        self.take_done()

    def take_done(self) -> None:
        # A proxy may add [DONE] to a stream that broke, so without a reason we need the usage.
        self.closed = True
        if self.stop_reason is None and count(self.usage, "completion_tokens"):
            self._finish("stop", {})

    def tokens(self) -> tuple[int, int, int, int]:
        usage = self.usage
        details, input = usage.get("prompt_tokens_details"), count(usage, "prompt_tokens")
        # Gemini counts thinking in the total alone.
        output = max(count(usage, "completion_tokens"), count(usage, "total_tokens") - input)
        read = count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens")
        return input, output, read, count(details, "cache_write_tokens")

    def content(self) -> tuple[str, list[ToolCall], Json | None]:
        calls = [call for call in self._calls if call.name or call.pieces]
        fields: Json = {}
        if self._reasoning:
            fields["reasoning_content"] = "".join(self._reasoning)
        if self._reasoning_details:
            fields["reasoning_details"] = self._reasoning_details
        extras = {str(index): call.extra for index, call in enumerate(calls) if call.extra}
        return (
            "".join(self._text),
            [ToolCall(call.name, call.arguments()) for call in calls],
            {"fields": fields, "calls": extras} if fields or extras else None,
        )

    def _finish(self, finish: str, choice: Json) -> None:
        reason = finish.lower().partition(":")[0]  # Gemini adds details after a colon
        if reason in _FAILED:
            raise RejectionError(choice.get("error") or f"the answer ended with {finish!r}")
        if self.stop_reason in (None, "end"):  # a later "stop" does not undo a cut
            self.stop_reason = "refusal" if self._refused else _STOP_REASONS.get(reason, "end")

    def _take_delta(self, delta: Json) -> None:
        text = delta.get("content")
        if isinstance(text, list):  # Mistral: typed parts, with the thinking among them
            text = "".join([part["text"] for part in text if part.get("type") == "text"])
        if refusal := delta.get("refusal"):
            text, self._refused = refusal, True
        if text:
            self._text.append(text)
            self.on_text(text)
        if reasoning := delta.get("reasoning_content"):
            self._reasoning.append(reasoning)
        self._reasoning_details += delta.get("reasoning_details") or ()
        for piece in delta.get("tool_calls") or ():
            self._take_call(piece)

    def _take_call(self, piece: Json) -> None:
        function, index, id = piece.get("function") or {}, piece.get("index"), piece.get("id")
        name, arguments = function.get("name") or "", as_json_text(function.get("arguments"))
        call = self._at_index.get(index)
        if call is None and not (name or id) and self._calls:  # an index that drifts, or goes
            call = self._calls[-1]
        if call is None or call.is_followed_by(id, name, arguments):
            self._calls.append(call := _Call(id))
        self._at_index[index] = call
        if name != call.name:  # not the name over again
            call.name += name
        if arguments:
            call.pieces.append(arguments)
        if extra := piece.get("extra_content"):  # Gemini's signature
            call.extra["extra_content"] = extra
