"""The ReAct loop: ask the model, make its tool calls, and ask again until it answers."""

from collections.abc import Iterable
from typing import Any, Literal

from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.messages import Message
from stepfleet.models.model import Model
from stepfleet.runners import options
from stepfleet.runners.dialogue import Dialogue
from stepfleet.runners.llm_call import ModelRunner
from stepfleet.runners.turns import (
    System,
    ToolLike,
    ToolProvider,
    Turn,
    TurnHook,
    by_name,
    provided_tools,
    system_prompt,
)
from stepfleet.tools.calls import call_tools
from stepfleet.tools.mcp.discovery import Found, checked_servers, discover
from stepfleet.tools.mcp.server import McpServer


class Agent(ModelRunner):
    def __init__(
        self,
        *,
        model: Model | str,
        system: System = "",
        tools: Iterable[ToolLike] = (),
        mcp_servers: Iterable[McpServer] = (),
        tool_provider: ToolProvider | None = None,
        hooks: Iterable[TurnHook] = (),
        react_mode: Literal["dynamic", "classic"] = "dynamic",
        temperature: float | None = None,
        max_tokens: int | None = None,
        output: Any = None,
        max_iterations: int = 10,
        parallel_tools: bool = True,
    ) -> None:
        super().__init__(
            model=model,
            system=system,
            temperature=temperature,
            max_tokens=max_tokens,
            output=output,
        )
        options.one_of("react_mode", react_mode, "dynamic", "classic")
        if not isinstance(parallel_tools, bool):
            raise ValueError(f"parallel_tools must be True or False, not {parallel_tools!r}")
        if tool_provider is not None:
            options.function("tool_provider", tool_provider)
        self.tools = by_name(tools)
        self.mcp_servers = checked_servers(mcp_servers, self.tools)
        self.tool_provider = tool_provider
        self.hooks = tuple(hooks)
        self.react_mode = react_mode
        self.max_iterations = options.whole_number("max_iterations", max_iterations)
        self.parallel_tools = parallel_tools
        for hook in self.hooks:
            if not isinstance(hook, TurnHook):
                raise ValueError(f"hooks must each be a TurnHook, not {hook!r}")
            if react_mode == "classic" and hook.changes_preamble:
                raise ValueError(
                    f"react_mode 'classic' fixes the prompt and the tools, but {hook.name} "
                    "changes them during a run. Use 'dynamic'."
                )

    def describe(self) -> dict[str, Any]:
        servers = [{"name": server.name, "tools": server.tools} for server in self.mcp_servers]
        return super().describe() | {
            "tools": list(self.tools),
            **({"mcp_servers": servers} if servers else {}),
            "react_mode": self.react_mode,
            "max_iterations": self.max_iterations,
        }

    async def execute(self, ctx: Context, input: Any) -> Any:
        dialogue = Dialogue(ctx, self.model, self.plain_model)
        messages = await ctx.conversation.messages_for(ctx, input)
        found = await discover(ctx, self.mcp_servers) if self.mcp_servers else None
        turn = None
        for iteration in range(1, self.max_iterations + 1):
            here = ctx.child(f"turn-{iteration}")
            here.emit("agent.turn_start", iteration=iteration)
            turn = await self._prepare(ctx, iteration, messages, turn, found)
            reply = await dialogue.ask(here, self.request(turn))
            messages.append(reply.message)
            # On the last turn no model would read the results, so the effects are not caused.
            if reply.tool_calls and iteration < self.max_iterations:
                messages += await call_tools(
                    here,
                    turn.tools,
                    reply.tool_calls,
                    parallel=self.parallel_tools,
                    cut_off=reply.stop_reason == "max_tokens",
                )
            here.emit("agent.turn_end", iteration=iteration)
            if not reply.tool_calls:
                return reply.output
        raise RunError(
            "limit_exceeded",
            f"The model still wanted tools after {self.max_iterations} turns. "
            "Raise max_iterations (recursion_limit in a manifest).",
            path=ctx.path,
        )

    async def _prepare(
        self,
        ctx: Context,
        iteration: int,
        messages: list[Message],
        previous: Turn | None,
        found: Found | None,
    ) -> Turn:
        here, classic = ctx.child(f"turn-{iteration}"), self.react_mode == "classic"
        if classic and previous:
            turn = Turn(iteration, messages, previous.system, previous.tools)
        else:
            turn = Turn(iteration, messages, "", found.beside(self.tools) if found else self.tools)
            system = await system_prompt(here, self.system, turn)
            turn.system = found.told(system) if found else system
            if self.tool_provider:
                needed = classic or not ctx.child(f"turn-{iteration + 1}/tools").is_recorded()
                turn.tools = await provided_tools(here, self.tool_provider, turn, needed=needed)
        for hook in self.hooks:
            turn = await hook.prepare(here.child(hook.name), turn)
        return turn
