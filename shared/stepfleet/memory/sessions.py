"""Puts a session strategy on any runner."""

from typing import Any

from stepfleet.engine.context import Context
from stepfleet.engine.conversation import Excerpt
from stepfleet.memory.earlier import Earlier
from stepfleet.memory.strategies import Strategy, parse_strategy
from stepfleet.messages import as_messages
from stepfleet.models.model import Model
from stepfleet.runners import options
from stepfleet.runners.callbacks import split_conversation
from stepfleet.runners.composition import Recipe
from stepfleet.runners.llm_call import ModelRunner
from stepfleet.runners.runner import Runner, require_runner


def with_session(
    runner: Runner,
    strategy: str,
    *,
    model: Model | str | None = None,
    embedding_model: str | None = None,
) -> Runner:
    """Chooses which earlier messages `runner` and its parts are sent. The thread keeps them all.

    `strategy` is `full_replay`, `windowed:N`, `summarizing:N` or `semantic:N`. `model` writes the
    summaries: by default an agent's own, or else `default_model`.
    """
    require_runner(runner)
    name, size = parse_strategy(options.text("strategy", strategy))
    if model is not None:
        options.model("model", model)
    elif isinstance(runner, ModelRunner):
        model = runner.plain_model
    choose = Strategy(name, size, model, embedding_model).choose

    async def run(ctx: Context, input: Any) -> Any:
        past, here = ctx.conversation.past, ctx.child(f"#{strategy}")
        given, _ = split_conversation(input)
        if past and past.length and ctx.conversation.follows_the_thread(ctx, input):
            ctx = ctx.providing(Excerpt, await choose(here, Earlier(past), request_text(input)))
        elif given:
            excerpt = await choose(here, Earlier(None, given), request_text(input))
            # A window may leave nothing of an input that ends in a tool's result.
            input = excerpt.messages + as_messages(input)[len(given) :] or input
        return await runner.call(ctx, input)

    return Recipe(run, **runner.get_spec() | {"session": strategy})


def request_text(input: Any) -> str:
    return as_messages(split_conversation(input)[1])[0].content
