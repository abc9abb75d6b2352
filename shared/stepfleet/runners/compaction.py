"""Shortens a conversation that a model has refused as too long."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from stepfleet.codec import digest, encode
from stepfleet.engine import notes
from stepfleet.engine.context import Context
from stepfleet.messages import Message
from stepfleet.models.model import Model
from stepfleet.models.summaries import PART_CHARS, as_message, as_prose, summarise

MAX_TAIL_CHARS = 16_000
MIN_PART_CHARS = 2000
IMAGE_CHARS = 4000
"""About as many tokens as an image takes."""

_NOTE = "compacted"


async def compact(ctx: Context, model: Model, messages: Sequence[Message]) -> list[Message] | None:
    """Pinned messages, the request and the latest messages stay, and a summary has the others.

    None if there are no others. Providers do not agree on how to say what would fit, so the sizes
    come from the one thing known: this much did not.
    """
    size = _size(messages)
    starts = [index for index, message in enumerate(messages) if message.role != "tool"]
    groups = [range(*ends) for ends in pairwise([*starts, len(messages)])]
    request = max((i for i in starts if messages[i].role == "user"), default=-1)
    cut, room = len(messages), min(size // 4, MAX_TAIL_CHARS)
    while groups:
        room -= _size(messages[groups[-1].start : cut])
        if room < 0 and groups[-1].start != request:
            break
        cut = groups.pop().start
    stay = [g for g in groups if request in g or any(messages[i].pinned for i in g)]
    if len(stay) == len(groups):
        return None
    part_chars = max(min(size // 3, PART_CHARS), MIN_PART_CHARS)
    summary = await _summary(ctx, model, messages[:cut], part_chars)
    return [*(messages[i] for group in stay for i in group), as_message(summary), *messages[cut:]]


async def _summary(ctx: Context, model: Model, messages: Sequence[Message], part_chars: int) -> str:
    """A thread that overflowed once does so on every later run, which goes on from this summary."""

    def mark(count: int) -> str:
        return digest(encode([message.to_json() for message in messages[:count]]))

    async def read() -> Any:
        [kept] = await notes.read(ctx, [_NOTE])
        return kept if kept and kept["mark"] == mark(kept["count"]) else None

    async def keep(count: int, text: str) -> None:
        notes.write(ctx, _NOTE, {"count": count, "mark": mark(count), "text": text})

    kept = await ctx.child("stored").step("summary", read)
    start, summary = (kept["count"], kept["text"]) if kept else (0, "")
    parts = summarise(ctx, model, summary, messages[start:], part_chars)
    async for here, covered, summary in parts:
        await here.child("keep").step("summary", partial(keep, start + covered, summary))
    return str(summary)


def _size(messages: Sequence[Message]) -> int:
    return sum(len(as_prose(message)) + IMAGE_CHARS * len(message.images) for message in messages)
