"""Beam search over thoughts: `Loop(Parallel(LLMCall, score), prune)`.

After Tree of Thoughts (Yao et al. 2023), breadth first and with no backtracking: a thought that
`score` prunes is gone. A level costs up to `beam_width * branching_factor` calls.
"""

import math
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.models.model import Model
from stepfleet.patterns.brief import Brief
from stepfleet.runners import options
from stepfleet.runners.callbacks import Function, callback
from stepfleet.runners.composition import Recipe, specs_of
from stepfleet.runners.llm_call import LLMCall
from stepfleet.runners.loop import Loop
from stepfleet.runners.parallel import fan_out
from stepfleet.runners.runner import Runner


def tot(
    *,
    model: Model | str,
    thought_prompt: str,
    depth: int,
    branching_factor: int,
    score: Function,
    beam_width: int = 1,
    temperature: float | None = None,
) -> Runner:
    """The output is the best thought of the last level. A higher `score(thought)` is better."""
    options.whole_number("branching_factor", branching_factor, at_least=2)
    options.whole_number("beam_width", beam_width)
    options.function("score", score)
    system = options.text("thought_prompt", thought_prompt)
    thinker = LLMCall(model=model, system=system, temperature=temperature)

    async def extend(ctx: Context, path: Brief) -> tuple[float, Brief]:
        thought = await thinker.call(ctx, path.as_input())
        value = await callback(ctx.child("score"), score, thought, check=_a_number)
        return value, path.adding(f"step-{len(path.notes) + 1}", thought)

    async def expand(ctx: Context, survivors: list[Brief]) -> list[Brief]:
        paths = [path for path in survivors for _ in range(branching_factor)]
        work = {f"thought-{index}": (Recipe(extend), path) for index, path in enumerate(paths)}
        scored = await fan_out(ctx, work)
        kept = sorted(scored, key=lambda id: -scored[id][0])[:beam_width]
        ctx.emit("composition.merge_end", kept=kept)
        return [scored[id][1] for id in kept]

    thoughts = specs_of({f"thought-{index}": thinker for index in range(branching_factor)})
    level = Recipe(expand, type="Parallel", flow="fork", beam_width=beam_width, children=thoughts)
    levels = Loop(level, times=options.whole_number("depth", depth))

    async def run(ctx: Context, input: Any) -> Any:
        best, *_ = await levels.call(ctx, [await Brief.of(ctx, input)])
        return best.last

    return Recipe(run, **levels.get_spec() | {"type": "tot"})


def _a_number(value: Any) -> float:
    if not hasattr(value, "__float__") or math.isnan(value):
        raise RunError("invalid_result", f"score returned {value!r:.100}, not a number.")
    return float(value)
