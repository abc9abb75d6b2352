"""What was sent to a model, noted as its difference from the request before.

A note's `messages` has `[start, stop]` for a stretch of the request named in `after`, and a path
for a message that is that step's result. A first request has a number in `after`: it follows so
many of the thread's messages, and the run's input. Under a session strategy, it has the positions
of those that it follows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any

from stepfleet.codec import decode, encode
from stepfleet.engine.context import Context
from stepfleet.engine.conversation import Excerpt
from stepfleet.engine.records import RecordsOnDemand
from stepfleet.engine.texts import TextIndex, unpack
from stepfleet.messages import Message, ToolSpec
from stepfleet.models.request import ModelRequest, Reply
from stepfleet.store.entries import History

SETTINGS = [
    field.name for field in fields(ModelRequest) if field.compare and field.name != "messages"
]
"""What a request holds besides its messages."""

settings_of = attrgetter(*SETTINGS)

_NOTE = "#request"
_NONE_NOTED = (object(),) * len(SETTINGS)


class RequestNotes:
    """For one series of requests. Provide it on a context, and the models beneath use it."""

    def __init__(self, ctx: Context) -> None:
        conversation = ctx.conversation
        earlier = conversation.recalled
        self._after: str | int | list[int] = len(earlier)
        if excerpt := ctx.inherited.get(Excerpt):
            self._after, earlier = list(excerpt.by_position), list(excerpt.by_position.values())
        self._messages = earlier + conversation.question
        self._settings: tuple[Any, ...] = _NONE_NOTED

    def add(self, ctx: Context, request: ModelRequest) -> None:
        after, before = self._after, self._messages
        self._after, self._messages = ctx.path, list(request.messages)
        if ctx.is_recorded():  # its note stands, though the prompt may have been edited since
            return
        journal = ctx.execution.journal
        parts = _difference(before, self._messages, ctx)
        note: dict[str, Any] = {"after": after, "messages": parts}
        noted, self._settings = self._settings, settings_of(request)
        if noted != self._settings:
            for name, value, was in zip(SETTINGS, self._settings, noted, strict=True):
                if value != was:
                    text = value if name == "system" else encode(value).decode()
                    note[name] = journal.texts.pack(text)
        journal.add_note(ctx.path + _NOTE, note)


def note_request(ctx: Context, request: ModelRequest) -> None:
    (ctx.inherited.get(RequestNotes) or RequestNotes(ctx)).add(ctx, request)


class SentRequests(Mapping[str, ModelRequest]):
    """A run's requests, by the path of the model's step, in the order of their sending."""

    def __init__(
        self, history: History, thread: Sequence[Message] = (), input: Sequence[Message] = ()
    ) -> None:
        self._records = RecordsOnDemand(history.steps, history.events)
        self._texts = TextIndex(record.value for record in self._records.ever_written())
        self._thread, self._input = thread, input

    def __iter__(self) -> Iterator[str]:
        return (path.removesuffix(_NOTE) for path in self._records if path.endswith(_NOTE))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, path: str) -> ModelRequest:
        chain = [self._records[path + _NOTE].value]
        while isinstance(after := chain[-1]["after"], str):
            chain.append(self._records[after + _NOTE].value)
        positions = after if isinstance(after, list) else range(after)
        earlier = [self._thread[at] for at in positions if at < len(self._thread)]
        messages = [*earlier, *self._input]
        settings: dict[str, Any] = {}
        for note in unpack(chain[::-1], self._texts):
            before, messages = messages, []
            for part in note["messages"]:
                messages += (
                    before[slice(*part)] if isinstance(part, list) else [self._message(part)]
                )
            settings |= {name: note[name] for name in SETTINGS if name in note}
        system = settings.pop("system")
        settings = {name: decode(text) for name, text in settings.items()}
        tools = [ToolSpec(**spec) for spec in settings.pop("tools")]
        return ModelRequest(messages, system, tools, **settings)

    def _message(self, part: str | dict[str, Any]) -> Message:
        if isinstance(part, dict):
            return Message.from_json(part)
        record = self._records[part]
        if record.kind == "model":
            return Reply.from_record({**record.value, "opaque": None}, "", part).message
        result = record.value
        return Message("tool", result["content"], (), result["call_id"], bool(result["error"]))


def _difference(before: list[Message], messages: list[Message], ctx: Context) -> list[Any]:
    if messages[: len(before)] == before:
        return [[0, len(before)], *[_packed(message, ctx) for message in messages[len(before) :]]]
    positions = {id(message): position for position, message in enumerate(before)}
    parts: list[Any] = []
    for message in messages:
        position = positions.get(id(message))
        if position is None:
            parts.append(_packed(message, ctx))
        elif parts and isinstance(parts[-1], list) and parts[-1][1] == position:
            parts[-1][1] += 1
        else:
            parts.append([position, position + 1])
    return parts


def _packed(message: Message, ctx: Context) -> str | dict[str, Any]:
    run_id, path = message.recorded_at
    if run_id == ctx.run.id:
        return path
    packed, texts = message.to_json(), ctx.execution.journal.texts
    packed["content"] = texts.pack(message.content)
    if message.tool_calls:
        packed["tool_calls"] = [
            {"name": call.name, "arguments": texts.pack(call.arguments), "id": call.id}
            for call in message.tool_calls
        ]
    if message.images:
        packed["images"] = [texts.pack(url) for url in message.images]
    return packed
