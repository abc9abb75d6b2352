"""Several agents on one request: all at once and then combined, or one after another."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.patterns.brief import Brief, spoken
from stepfleet.runners.composition import Recipe, announced, specs_of
from stepfleet.runners.parallel import fan_out
from stepfleet.runners.runner import Runner

AGGREGATOR_PROMPT = "Several agents have answered the request. Combine their answers into one."


def parallel(*, agents: Mapping[str, Runner], aggregator: Runner) -> Runner:
    """The aggregator reads the request and every answer. If one agent fails, so does the run."""

    async def run(ctx: Context, input: Any) -> Any:
        with announced(ctx, "parallel"):
            answers = await fan_out(ctx, {name: (agent, input) for name, agent in agents.items()})
            brief = Brief(await spoken(ctx, input), tuple(answers.items()))
            output = await aggregator.call(ctx.child("merge:aggregator"), brief.as_input())
            ctx.emit("composition.merge_end")
            return output

    merge = {"id": "aggregator", **aggregator.get_spec()}
    return Recipe(run, type="parallel", flow="fork", children=specs_of(agents), merge=merge)


def groupchat(*, agents: Mapping[str, Runner], max_turns: int, ground_rules: str = "") -> Runner:
    """Each speaker reads all that has been said. The output is the last turn."""

    async def run(ctx: Context, input: Any) -> Any:
        with announced(ctx, "groupchat"):
            brief, previous = Brief(await spoken(ctx, input)), None
            if ground_rules:
                brief = brief.adding("ground-rules", ground_rules)
            for number, name in zip(range(1, max_turns + 1), cycle(agents)):
                here = ctx.child(f"turn-{number}")
                here.emit("agent.handoff", **{"from": previous, "to": name})
                floor = brief.adding("moderator", f"It is the turn of {name}.")
                said = await agents[name].call(here.child(name), floor.as_input())
                brief, previous = brief.adding(name, said), name
            return brief.last

    shape = {"flow": "loop", "max_turns": max_turns, "children": specs_of(agents)}
    return Recipe(run, type="groupchat", **shape)
