"""Chooses what a model is sent on one turn: the prompt, the messages and the tools."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.errors import RunError, suggest
from stepfleet.messages import Message
from stepfleet.tools.function import tool
from stepfleet.tools.tool import Tool


@dataclass(slots=True)
class Turn:
    iteration: int
    """Counts from 1."""
    messages: Sequence[Message]
    system: str
    tools: Mapping[str, Tool]
    """By name. A tool that is not here cannot be called on this turn."""


ToolLike = Tool | Callable[..., Any]
System = str | Callable[[Turn], str | Awaitable[str]]
ToolProvider = Callable[[Turn], Iterable[ToolLike | str] | Awaitable[Iterable[ToolLike | str]]]


class TurnHook(ABC):
    """Has a say in every turn of an agent, after `system` and `tool_provider`."""

    name: str
    """Its steps go under this name."""
    changes_preamble = True
    """Whether it may change the prompt or the tools, which classic mode does not allow."""

    @abstractmethod
    async def prepare(self, ctx: Context, turn: Turn) -> Turn:
        """Returns a changed copy. The agent's own history stays whole, whatever is sent."""


def check_system(system: Any) -> None:
    if not (isinstance(system, str) or callable(system)):
        raise ValueError(f"system must be text or a function, not {type(system).__name__}")


async def system_prompt(ctx: Context, system: System, turn: Turn) -> str:
    if isinstance(system, str):
        return system

    async def write() -> str:
        prompt = await ctx.invoke(system, _for_callback(turn))
        if not isinstance(prompt, str):
            raise RunError("invalid_result", f"system returned {type(prompt).__name__}, not text.")
        return prompt

    return str(await ctx.child("system").step("callback", write))


async def provided_tools(
    ctx: Context, provider: ToolProvider, turn: Turn, *, needed: bool
) -> Mapping[str, Tool]:
    """The choice is recorded as names. `needed` is false if the whole turn will be replayed."""
    found: dict[str, Tool] = {}

    async def choose() -> list[str]:
        # A caller can write any history, so what it says was answered must not unlock a tool.
        forged = {id(message) for message in ctx.conversation.question if message.role != "user"}
        trusted = replace(turn, messages=[m for m in turn.messages if id(m) not in forged])
        chosen = list(await ctx.invoke(provider, _for_callback(trusted)))
        for name in chosen:
            if isinstance(name, str) and name not in turn.tools:
                reason = f"tool_provider named {name!r}, which is not in tools."
                raise RunError("invalid_result", f"{reason} {suggest(name, turn.tools)}")
        found.update(by_name(turn.tools[t] if isinstance(t, str) else t for t in chosen))
        return list(found)

    names = await ctx.child("tools").step("callback", choose)
    if needed and not found and not turn.tools.keys() >= set(names):
        await choose()  # a log cannot hold code, and only the provider has these tools
    known = {**turn.tools, **found}
    return {name: known[name] for name in names if name in known}


def by_name(tools: Iterable[ToolLike]) -> dict[str, Tool]:
    if isinstance(tools, str) or not isinstance(tools, Iterable):
        raise ValueError(f"tools must be a list, not {type(tools).__name__}")
    named: dict[str, Tool] = {}
    for item in tools:
        if not (isinstance(item, Tool) or callable(item)):
            raise ValueError(f"tools must be tools or functions, not {item!r}")
        made = item if isinstance(item, Tool) else tool(item)
        if named.setdefault(made.name, made) is not made:
            raise ValueError(f"tools has two tools named {made.name!r}")
    return named


def _for_callback(turn: Turn) -> Turn:
    """A copy, since a replay would not repeat what the callback did to the original."""
    return replace(turn, messages=list(turn.messages), tools=dict(turn.tools))
