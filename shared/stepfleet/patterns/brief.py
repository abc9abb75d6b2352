"""Carries the request, and what has been said about it, from one step of a pattern to the next."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

from stepfleet.codec import text_of
from stepfleet.engine.context import Context
from stepfleet.messages import Message, as_messages
from stepfleet.runners.callbacks import split_conversation
from stepfleet.runners.composition import Recipe
from stepfleet.runners.runner import Runner

Note = tuple[str, Any]
"""A label, and an output."""


@dataclass(frozen=True, slots=True)
class Brief:
    input: Any
    notes: tuple[Note, ...] = ()

    @classmethod
    async def of(cls, ctx: Context, input: Any) -> Self:
        return cls(await ctx.conversation.with_history(ctx, input))

    @property
    def last(self) -> Any:
        return self.notes[-1][1]

    def adding(self, label: str, output: Any) -> Self:
        return replace(self, notes=(*self.notes, (label, output)))

    def as_input(self) -> Any:
        """The input, with the notes added to its request. Earlier conversation stays as it is."""
        if not self.notes:
            return self.input
        earlier, request = split_conversation(self.input)
        images = tuple(
            url for asked in as_messages(self.input)[len(earlier) :] for url in asked.images
        )
        return after(earlier, labelled([("request", request), *self.notes]), images)


async def spoken(ctx: Context, input: Any) -> list[Message]:
    """The thread and then `input`, without tool calls, which a model with no tools may refuse."""
    messages = await ctx.conversation.messages_for(ctx.child("history"), input)
    said = (m for m in messages if (m.content or m.images) and m.role != "tool")
    return [Message(m.role, m.content, images=m.images) for m in said]


def speaker(label: str, runner: Runner) -> Runner:
    """Gives `runner` a brief, and adds its output under `label`."""

    async def speak(ctx: Context, brief: Brief) -> Brief:
        return brief.adding(label, await runner.call(ctx, brief.as_input()))

    return Recipe(speak, **runner.get_spec())


def after(earlier: list[Message], text: str, images: tuple[str, ...] = ()) -> Any:
    return [*earlier, Message("user", text, images=images)] if earlier or images else text


def labelled(notes: Iterable[Note]) -> str:
    return "\n\n".join(f"<{label}>\n{text_of(output)}\n</{label}>" for label, output in notes)
