"""The session strategies: which earlier messages a model is sent."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from stepfleet.engine import notes
from stepfleet.engine.context import Context
from stepfleet.engine.conversation import Excerpt
from stepfleet.errors import ConfigError, suggest
from stepfleet.memory import search
from stepfleet.memory.earlier import Earlier
from stepfleet.models.model import Model
from stepfleet.models.resolve import resolve_model
from stepfleet.models.summaries import PART_CHARS, as_message, as_prose, summarise
from stepfleet.store.outages import despite_outages

MAX_SIZE = 100_000
LATEST = 2
"""What `semantic` always keeps, since a request such as "yes, do that" resembles nothing."""

_NAMES = ("full_replay", "windowed:N", "summarizing:N", "semantic:N")


@dataclass(frozen=True, slots=True)
class Strategy:
    name: str
    size: int = 0
    model: Model | str | None = None
    """Writes the summaries."""
    embedding_model: str | None = None

    async def choose(self, ctx: Context, earlier: Earlier, request: str) -> Excerpt:
        if self.name == "full_replay" or earlier.length <= self.size:
            return Excerpt(await earlier.between(0, earlier.length))
        if self.name == "windowed":
            return await _with_pinned(earlier, earlier.length - self.size)
        if self.name == "summarizing":
            return await self._summarised(ctx, earlier)
        return await self._similar(ctx, earlier, request)

    async def _summarised(self, ctx: Context, earlier: Earlier) -> Excerpt:
        note = f"summary {self.size}"

        async def read() -> Any:
            return (await notes.read(ctx, [note]))[0]

        async def keep(stop: int, text: str) -> None:
            notes.write(ctx, note, {"stop": stop, "text": text})

        stop, summary = 0, ""
        # Letting the rest grow to twice the size takes one summary for many turns, not one each.
        stored = earlier.is_thread and earlier.length > 2 * self.size
        if stored and (kept := await ctx.child("stored").step("summary", read)):
            stop, summary = kept["stop"], kept["text"]
        if earlier.length - stop > 2 * self.size:
            start, stop = stop, await earlier.call_of(earlier.length - self.size)
            messages = list((await earlier.between(start, stop)).values())
            parts = summarise(ctx, self._summariser(ctx), summary, messages, PART_CHARS)
            async for here, covered, summary in parts:
                if stored:
                    await here.child("keep").step(
                        "summary", partial(keep, start + covered, summary)
                    )
        # A part may have ended between a call and its result, if its run went no further.
        excerpt = await _with_pinned(earlier, await earlier.call_of(stop))
        return Excerpt(excerpt.by_position, [as_message(summary)] if summary else [])

    def _summariser(self, ctx: Context) -> Model:
        if not (model := self.model or ctx.runtime.settings.default_model):
            raise ConfigError("summarizing needs a model. Pass model=, or set default_model.")
        return resolve_model(model, ctx.runtime)

    async def _similar(self, ctx: Context, earlier: Earlier, request: str) -> Excerpt:
        stop = max(earlier.length - LATEST, 0)

        async def texts(positions: Sequence[int]) -> list[str]:
            return [as_prose(message) for message in await earlier.at(positions)]

        async def find() -> list[int]:
            model, slots = self.embedding_model, range(stop)
            if stored := await earlier.vectors(ctx):
                found = search.nearest(ctx, model, stored, slots, texts, request, self.size)
                return list(await found)
            ranked = await search.rankings(ctx, model, [request], await texts(slots))
            return ranked[0][: self.size] if ranked else []

        positions = await ctx.step("recall", partial(despite_outages, find))
        return await _with_pinned(earlier, await earlier.call_of(stop), positions)


def parse_strategy(text: str) -> tuple[str, int]:
    if text == "full_replay":
        return text, 0
    found = re.fullmatch(r"(windowed|summarizing|semantic)(?::(.*))?", text, re.DOTALL)
    if not found:
        raise ValueError(f"unknown strategy {text[:100]!r}. {suggest(text, _NAMES)}")
    name, size = found.groups("")
    if not (re.fullmatch("[0-9]{1,6}", size) and 1 <= int(size) <= MAX_SIZE):
        raise ValueError(f"{name} needs a number of messages from 1 to {MAX_SIZE}, as in {name}:20")
    return name, int(size)


async def _with_pinned(earlier: Earlier, start: int, others: Sequence[int] = ()) -> Excerpt:
    """All from `start` on, but for results whose call came before it; `others`; and the pinned."""
    chosen = await earlier.between(start, earlier.length)
    while start in chosen and chosen[start].role == "tool":
        del chosen[start]
        start += 1
    for position in (*others, *await earlier.pinned()):
        if position not in chosen:
            chosen |= await earlier.exchange(position)
    return Excerpt(dict(sorted(chosen.items())))
