"""Hand a request from specialist to specialist: a `Loop` that routes on each turn.

After OpenAI Swarm (2024), but a function chooses who is next, not the model. A `route` that never
halts costs `max_handoffs` turns.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.patterns.brief import Brief
from stepfleet.runners import options
from stepfleet.runners.callbacks import Function, Part, callback, request_of
from stepfleet.runners.composition import Recipe, named_runners, specs_of
from stepfleet.runners.loop import Loop
from stepfleet.runners.runner import Runner

DONE = "done"


@dataclass(frozen=True, slots=True)
class _Desk:
    brief: Brief
    message: Any
    """The request at first, then the latest answer."""
    holder: str | None = None
    halted: bool = False


def swarm(*, agents: Mapping[str, Part], route: Function, max_handoffs: int = 10) -> Runner:
    """The output is the last answer, or the request itself if `route` halts at once.

    `composition.route_decided` gives the reason for a `halt`: `none`, `done` or `unknown_id`.
    """
    roster = named_runners("agents", agents, at_least=2)
    if DONE in roster:
        raise ValueError(f"agents: the id {DONE!r} is reserved for halting")
    options.function("route", route)

    async def hand_off(ctx: Context, desk: _Desk) -> _Desk:
        chosen = await callback(ctx.child("if:next"), route, desk.message)
        if not (isinstance(chosen, str) and chosen in roster):
            halt = "none" if chosen is None else DONE if chosen == DONE else "unknown_id"
            ctx.emit("composition.route_decided", route=chosen, halt=halt)
            return _Desk(desk.brief, desk.message, halted=True)
        ctx.emit("composition.route_decided", route=chosen)
        ctx.emit("agent.handoff", **{"from": desk.holder, "to": chosen})
        answer = await roster[chosen].call(ctx.child(chosen), desk.brief.as_input())
        return _Desk(desk.brief.adding(chosen, answer), answer, chosen)

    async def halted(desk: _Desk) -> bool:
        return desk.halted

    turn = Recipe(hand_off, type="Conditional", flow="choice", children=specs_of(roster))
    turns = Loop(turn, times=options.whole_number("max_handoffs", max_handoffs), until=halted)

    async def run(ctx: Context, input: Any) -> Any:
        desk = _Desk(await Brief.of(ctx, input), request_of(input))
        return (await turns.call(ctx, desk)).message

    return Recipe(run, **turns.get_spec() | {"type": "swarm"})
