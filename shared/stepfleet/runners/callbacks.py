"""Users' functions as recorded steps."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from stepfleet.codec import encode
from stepfleet.engine.context import Context
from stepfleet.messages import Message
from stepfleet.runners.runner import Runner

Function = Callable[..., Any]
Part = Runner | Function
"""What a composition is made of."""


async def callback(
    ctx: Context, function: Function, *args: Any, check: Function | None = None
) -> Any:
    """Records `function(*args)`, or what `check` makes of it. If either raises, the step fails."""

    async def action() -> Any:
        # Copies, since a replay would not repeat what the function did to the originals.
        copies = [deepcopy(arg) if isinstance(arg, list | dict) else arg for arg in args]
        result = await ctx.invoke(function, *copies)
        return check(result) if check else result

    try:
        step = ctx.depending_on(encode(args))
    except ValueError:  # a script may pass any object
        step = ctx
    return await step.step("callback", action)


def split_conversation(input: Any) -> tuple[list[Message], Any]:
    """What came before, and the request: the text of the user's messages that end the input.

    Input that is no conversation is all request.
    """
    messages = [input] if isinstance(input, Message) else input
    if not (isinstance(messages, list) and messages and isinstance(messages[0], Message)):
        return [], input
    start = len(messages)
    while start and messages[start - 1].role == "user":
        start -= 1
    if start == len(messages):
        return messages, messages[-1].content
    return messages[:start], "\n\n".join(message.content for message in messages[start:])


def request_of(input: Any) -> Any:
    """What a function is given, so that the same one works on a thread and off it."""
    return split_conversation(input)[1]


class FunctionStep(Runner):
    def __init__(self, function: Function) -> None:
        self.function = function

    def describe(self) -> dict[str, Any]:
        return {"type": "function", "name": getattr(self.function, "__name__", None)}

    async def execute(self, ctx: Context, input: Any) -> Any:
        return await callback(ctx, self.function, request_of(input))


def as_runner(option: str, part: Any) -> Runner:
    if isinstance(part, Runner):
        return part
    if not callable(part) or (isinstance(part, type) and issubclass(part, Runner)):
        raise ValueError(f"{option} must be a runner or a function, not {part!r}")
    return FunctionStep(part)
