"""The last messages of a run, which leave its thread valid for every provider."""

from collections.abc import Sequence
from typing import Any

from stepfleet.codec import decode, text_of
from stepfleet.messages import Message
from stepfleet.store.entries import End

_ENDING = {"cancelled": "was cancelled", "failed": "failed", "succeeded": "ended"}


class Seen:
    """What a client that followed a run's events has seen."""

    def __init__(self, events: Sequence[bytes]) -> None:
        self.results: dict[str, dict[str, Any]] = {}
        self.call_paths: dict[str, str] = {}
        self.withheld: set[str] = set()
        """The calls that ran, but whose results were never checked."""
        self._screened: set[str] = set()
        self._texts: dict[str, list[str]] = {}
        for type, path, _, data in map(decode, events):
            if type == "stream.token":
                self._texts.setdefault(path, []).append(data["text"])
            elif type == "stream.reset":
                self._texts.pop(path, None)
            elif type == "stream.tool_start":
                self.call_paths[data["call_id"]] = path
                if data.get("screened"):
                    self._screened.add(data["call_id"])
            elif type == "governance.review":
                self.withheld.add(data["call_id"])
            elif type == "stream.tool_end":
                self.results[data["call_id"]] = data

    def add_results(self, by_path: dict[str, dict[str, Any]]) -> None:
        for call_id, path in self.call_paths.items():
            if path in by_path and call_id in self._screened:
                self.withheld.add(call_id)
            elif path in by_path:
                self.results.setdefault(call_id, by_path[path])

    @property
    def last_text(self) -> str:
        """That of the latest model call. An agent that serves as a tool is not the speaker."""
        inside_tools = tuple(f"{path}/" for path in self.call_paths.values())
        own = (path for path in reversed(self._texts) if not path.startswith(inside_tools))
        return "".join(self._texts.get(next(own, ""), ()))


def answer(said: Sequence[Message], output: Any) -> list[Message]:
    """The output as a message, unless an agent has already said it."""
    last = said[-1] if said else None
    spoken = last.content if last and last.role == "assistant" and not last.tool_calls else None
    if spoken is not None and (output == spoken or not isinstance(output, str)):
        return []
    return [Message("assistant", text_of(output))]


def unanswered(said: Sequence[Message]) -> list[str]:
    """The ids of the tool calls that have no result."""
    answered = {message.tool_call_id for message in said}
    return [call.id for message in said for call in message.tool_calls if call.id not in answered]


def results_for(call_ids: list[str], seen: Seen, end: End, unknown: set[str]) -> list[Message]:
    """A call's real result if it has one, else the reason. `unknown` holds paths."""

    def result(call_id: str) -> tuple[str, bool]:
        if recorded := seen.results.get(call_id):
            return recorded["content"], recorded.get("error") is not None
        code = end.error["code"] if end.error else "cancelled"
        reason = f"The run {_ENDING[end.status]} before this call gave a result."
        if seen.call_paths.get(call_id) in unknown:
            code, reason = "outcome_unknown", f"{reason} It may or may not have had its effect."
        elif call_id in seen.withheld:
            reason = (
                f"The tool ran, but the run {_ENDING[end.status]} before its result was checked."
            )
        return f"[{code}] {reason}", True

    return [
        Message("tool", content, tool_call_id=call_id, is_error=is_error)
        for call_id, (content, is_error) in zip(call_ids, map(result, call_ids), strict=True)
    ]


def partial_text(said: Sequence[Message], seen: Seen) -> list[Message]:
    spoken = next((m.content for m in reversed(said) if m.role == "assistant"), "")
    text = seen.last_text
    return [Message("assistant", text, partial=True)] if text.strip() and text != spoken else []
