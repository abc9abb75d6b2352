"""Guardrails: personal data is redacted, or blocks what carries it."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator
from pydantic_core import from_json

from stepfleet.codec import encode
from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.governance.judges import Judge
from stepfleet.governance.pii import HeldText, Redactor, may_match
from stepfleet.governance.rules import Control, matches
from stepfleet.messages import ToolCall
from stepfleet.models.request import Reply
from stepfleet.models.supervisor import OnText
from stepfleet.tools.gate import DeniedError, denial
from stepfleet.tools.tool import ToolResult

Target = Literal["input", "output", "user_input", "final_response"]

BLOCKED = "guardrail_blocked"
INLINE_CHARS = 1 << 15
"""A longer text is scanned in a thread."""

# A model's reply is recorded before what it asks for is decided. This mark stands in the record
# for a match that must block, so a replay blocks too, though the match itself was never stored.
_MARK = "BLOCKED"
_MARKED = re.compile(rf"\[{_MARK}:(email|phone|ssn|card)\]")


class Guardrails(Control):
    providers: list[Literal["pii"]] = []
    """`pii` finds e-mail addresses and phone, social security and card numbers."""
    targets: list[Target] = Field(["input", "output"], min_length=1)
    """`input` is a tool's arguments and `output` its result."""
    block_on_match: bool = False
    """Block where a match would be redacted. A match in `input` always blocks."""
    allow: list[Annotated[str, Field(pattern=r"^\S+\.[^.\s]+$")]] = []
    """Arguments that may hold a match, as `tool.field`."""
    judges: list[Judge] = []
    """Models that score tools' results."""

    @model_validator(mode="after")
    def _has_an_effect(self) -> Self:
        changed = self.block_on_match or self.allow or self.targets != ["input", "output"]
        if changed and not self.providers:
            raise ValueError("targets, allow and block_on_match need `providers: [pii]`")
        if self.allow and "input" not in self.targets:
            raise ValueError("allow exempts a tool's arguments, so it needs the target `input`")
        return self

    @property
    def is_on(self) -> bool:
        return bool(self.providers or self.judges)

    def checks_results_of(self, tool: str) -> bool:
        screens = bool(self.providers) and "output" in self.targets
        return screens or any(judge.covers(tool) for judge in self.judges)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True, fallback=lambda model: model.name)

    def allows(self, tool: str, field: str) -> bool:
        entries = (entry.rpartition(".") for entry in self.allow)
        return any(field == name and matches([pattern], [tool]) for pattern, _, name in entries)


class Screen:
    """The guardrails of a runner and of all above it. The strictest wins."""

    def __init__(self, levels: Iterable[Guardrails] = ()) -> None:
        self._on: dict[Target, list[Guardrails]] = {}
        for level in levels:
            for target in level.targets if level.providers else ():
                self._on.setdefault(target, []).append(level)

    def guards(self, target: Target) -> bool:
        return target in self._on

    def blocks(self, target: Target) -> bool:
        return any(level.block_on_match for level in self._on[target])

    def check_arguments(self, ctx: Context, tool: str, arguments: dict[str, Any]) -> None:
        if not self.guards("input"):
            return
        redactor, text = Redactor(_MARK), encode(arguments).decode()
        if may_match(text):
            self.marked(tool, arguments, redactor)
        if kinds := redactor.kinds.union(_MARKED.findall(text)):
            _record(ctx, "input", kinds, blocked=True, tool=tool)
            raise DeniedError(BLOCKED, f"{_holds('The arguments', kinds)} {tool} was not called.")

    def marked(
        self, tool: str, arguments: dict[str, Any], redactor: Redactor | None = None
    ) -> dict[str, Any]:
        """The arguments as they may be shown. The same object if nothing matches."""
        if not (levels := self._on.get("input")):
            return arguments
        free = {k: v for k, v in arguments.items() if all(g.allows(tool, k) for g in levels)}
        guarded = {k: v for k, v in arguments.items() if k not in free}
        marked = (redactor or Redactor(_MARK)).value(guarded)
        return arguments if marked is guarded else free | marked

    async def result(self, ctx: Context, tool: str, result: ToolResult) -> ToolResult:
        if not (self.guards("output") and may_match(result.content)):
            return result
        redactor = Redactor()
        content = await _off_the_loop(redactor.text, result.content, len(result.content))
        if not redactor.kinds:
            return result
        # That the outcome is unknown matters more to the model than that there was a match.
        blocked = self.blocks("output") and result.error != "outcome_unknown"
        _record(ctx, "output", redactor.kinds, blocked=blocked, tool=tool)
        if blocked:
            reason = _holds("its result", redactor.kinds)
            return denial(BLOCKED, f"{tool} ran, but {reason} It is withheld.")
        return ToolResult(content, result.error)

    async def reply(
        self, ctx: Context, complete: Callable[[OnText], Awaitable[Reply]], on_text: OnText
    ) -> Reply:
        """Any model's text may be the final response, and all of it is published."""
        if self.guards("final_response"):
            blocks = self.blocks("final_response")
            redactor = Redactor(_MARK) if blocks else Redactor()
            held = HeldText(redactor)

            def let_out(text: str) -> None:
                if text:
                    on_text(text)

            reply = await complete(lambda piece: let_out(held.add(piece)))
            let_out(held.rest())
            reply = replace(reply, text=redactor.text(reply.text))
            if redactor.kinds and not blocks:
                _record(ctx, "final_response", redactor.kinds, blocked=False)
        else:
            reply = await complete(on_text)
        if self.guards("input") and any(may_match(call.arguments) for call in reply.tool_calls):
            reply = replace(reply, tool_calls=tuple(map(self.marked_call, reply.tool_calls)))
        return reply

    async def redacted(self, target: Target, value: Any) -> tuple[Any, set[str]]:
        """The value without its matches, and their kinds."""
        redactor = Redactor()
        size = len(value) if isinstance(value, str) else INLINE_CHARS + 1
        value = await _off_the_loop(redactor.value, value, size)
        if target == "final_response" and self.blocks(target):
            redactor.kinds.update(_MARKED.findall(str(value)))
        return value, redactor.kinds

    async def passing(self, ctx: Context, target: Target, value: Any) -> Any:
        """What may go into a runner, or come out of it. It needs no step, being a pure function."""
        if not self.guards(target):
            return value
        value, kinds = await self.redacted(target, value)
        if kinds:
            _record(ctx.child(f"#{target}"), target, kinds, blocked=self.blocks(target))
            if self.blocks(target):
                raise RunError(BLOCKED, refusal(target, kinds), path=ctx.path)
        return value

    def marked_call(self, call: ToolCall) -> ToolCall:
        """The call as it may be published. It is blocked if it differs."""
        if not self.guards("input"):
            return call
        try:
            arguments = from_json(call.arguments)
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):  # it will be refused, but it is published first
            return replace(call, arguments=Redactor(_MARK).text(call.arguments))
        marked = self.marked(call.name, arguments)
        return call if marked is arguments else replace(call, arguments=encode(marked).decode())


def refusal(target: Target, kinds: set[str]) -> str:
    what = "The input" if target == "user_input" else "The answer"
    return denial(BLOCKED, _holds(what, kinds)).content


def as_row(target: Target, kinds: set[str], *, blocked: bool) -> dict[str, Any]:
    action = "blocked" if blocked else "redacted"
    return {"target": target, "kinds": sorted(kinds), "action": action}


def _holds(what: str, kinds: set[str]) -> str:
    return f"{what} held personal data ({', '.join(sorted(kinds))})."


def _record(ctx: Context, target: Target, kinds: set[str], *, blocked: bool, **more: str) -> None:
    row = as_row(target, kinds, blocked=blocked) | more
    if ctx.emit("governance.guardrail", **row):
        ctx.audit("guardrail_block", **row)


async def _off_the_loop(scan: Callable[[Any], Any], value: Any, size: int) -> Any:
    return await asyncio.to_thread(scan, value) if size > INLINE_CHARS else scan(value)
