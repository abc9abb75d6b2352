"""Offers a model only the tools that bear on what is being said."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from stepfleet.engine.context import Context
from stepfleet.memory import search
from stepfleet.messages import ToolSpec
from stepfleet.models.summaries import as_prose
from stepfleet.runners import options
from stepfleet.runners.turns import Turn, TurnHook

LATEST = 3
ASIDE = 2.5
"""How much less a place counts in the ranking for another message than in the request's."""


class ToolRetrieval(TurnHook):
    """Each turn, offers the `top_k` nearest tools, and those named in `always`."""

    name = "retrieval"

    def __init__(
        self, top_k: int = 20, *, embedding_model: str | None = None, always: Iterable[str] = ()
    ) -> None:
        self.top_k = options.whole_number("top_k", top_k)
        self.embedding_model = embedding_model
        self.always = frozenset([always] if isinstance(always, str) else always)

    async def prepare(self, ctx: Context, turn: Turn) -> Turn:
        specs = [tool.spec for name, tool in turn.tools.items() if name not in self.always]
        if len(specs) <= self.top_k and not ctx.is_recorded():
            return turn
        chosen = {*await ctx.step("recall", partial(self._choose, ctx, turn, specs)), *self.always}
        # In their own order, so that the same choice is the same prompt to a provider's cache.
        return replace(turn, tools={n: tool for n, tool in turn.tools.items() if n in chosen})

    async def _choose(self, ctx: Context, turn: Turn, specs: list[ToolSpec]) -> list[str]:
        # The request counts however many calls have followed it, or a task's later tools would go.
        request = next(([m] for m in reversed(turn.messages) if m.role == "user"), [])
        queries = map(as_prose, [*request, *reversed(turn.messages[-LATEST:])])
        texts = [f"{spec.name.replace('_', ' ')}: {spec.description}" for spec in specs]
        found = await search.rankings(ctx, self.embedding_model, [*dict.fromkeys(queries)], texts)
        # Ranked apart: joined, one long result would push the others out of the model's input.
        places = sorted(
            (place * (ASIDE if number else 1), index)
            for number, ranking in enumerate(found or [list(range(len(specs)))])
            for place, index in enumerate(ranking[: self.top_k], 1)
        )
        return [*dict.fromkeys(specs[index].name for _, index in places)][: self.top_k]
