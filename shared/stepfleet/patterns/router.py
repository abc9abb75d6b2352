"""A classifier picks one agent, which then has the whole conversation."""

from collections.abc import Mapping
from typing import Any

from stepfleet.codec import text_of
from stepfleet.engine.context import Context
from stepfleet.messages import Message, without_reasoning
from stepfleet.patterns.brief import spoken
from stepfleet.runners.composition import Recipe, announced, specs_of
from stepfleet.runners.runner import Runner

_AROUND_A_NAME = " \t\r\n\"'`*.!"


def instructions(descriptions: Mapping[str, str]) -> str:
    roster = "\n".join(
        f"- {name}: {about}" if about else f"- {name}" for name, about in descriptions.items()
    )
    task = "Choose the agent that should answer the last message. Reply with its name alone."
    return f"{task}\n\n{roster}"


def router(*, classifier: Runner, agents: Mapping[str, Runner]) -> Runner:
    """An unusable choice is asked for again once. After that the first agent answers."""
    by_reply = {name.strip(_AROUND_A_NAME).casefold(): name for name in agents}

    async def choose(ctx: Context, messages: list[Message]) -> str | None:
        for attempt in ("classify:1", "classify:2"):
            reply = without_reasoning(text_of(await classifier.call(ctx.child(attempt), messages)))
            ctx.keep_partial(None)  # a name is no answer
            if reply.strip() in agents:
                return reply.strip()
            if name := by_reply.get(reply.strip(_AROUND_A_NAME).casefold()):
                return name
            again = f"Reply with exactly one of these names: {', '.join(agents)}."
            messages = [*messages, Message("assistant", reply or "…"), Message("user", again)]
        return None

    async def run(ctx: Context, input: Any) -> Any:
        with announced(ctx, "router"):
            chosen = await choose(ctx, await spoken(ctx, input))
            name = chosen or next(iter(agents))
            ctx.emit("composition.route_decided", route=name, fallback=chosen is None)
            return await agents[name].call(ctx.child(name), input)

    return Recipe(run, type="router", flow="choice", children=specs_of(agents))
