"""Puts skills in the prompt, and gives a model the three tools with which it switches them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from stepfleet.engine import notes
from stepfleet.engine.context import Context
from stepfleet.errors import ToolError, suggest
from stepfleet.manifests.skills import Skill
from stepfleet.runners.turns import Turn, TurnHook
from stepfleet.tools.builtin import builtin_tool
from stepfleet.tools.function import Function
from stepfleet.tools.tool import Tool

SWITCHES = ("activate_skill", "deactivate_skill")
SKILL_TOOLS = ("list_skills", *SWITCHES)


def with_skills(prompt: str, skills: Sequence[Skill]) -> str:
    sections = [f"## Skill: {skill.name}\n\n{skill.body}" for skill in skills if skill.body]
    if not sections:
        return prompt
    return "\n\n---\n".join(filter(None, (prompt, "\n\n".join(["## Active Skills", *sections]))))


class SkillSwitch(TurnHook):
    """Gives each turn the prompts and tools of the skills that are on in this thread."""

    name = "skills"

    def __init__(self, agent: str, skills: Sequence[Skill]) -> None:
        self._skills = skills
        self._notes = {skill.name: f"skill {agent} {skill.name}" for skill in skills}
        self.needed_by: Mapping[str, set[str]] = {}
        """For each tool, or MCP server's prefix, that only skills bring, their names."""

    async def prepare(self, ctx: Context, turn: Turn) -> Turn:
        on = await ctx.step("skills", lambda: self._switched_on(ctx))
        tools = {
            name: tool
            for name, tool in turn.tools.items()
            if not (skills := self._bringing(name)) or skills.intersection(on)
        }
        system = with_skills(turn.system, [skill for skill in self._skills if skill.name in on])
        return replace(turn, system=system, tools=tools)

    def tools(self) -> dict[str, Tool]:
        async def list_skills(ctx: Context) -> list[dict[str, Any]]:
            """List your skills, and whether each is active."""
            on = await self._switched_on(ctx)
            return [
                {"name": skill.name, "description": skill.description, "active": skill.name in on}
                for skill in self._skills
            ]

        async def activate_skill(ctx: Context, name: str) -> str:
            """Get a skill's instructions and tools, from your next turn on."""
            return self._switch(ctx, name, True)

        async def deactivate_skill(ctx: Context, name: str) -> str:
            """Put a skill's instructions and tools away, from your next turn on."""
            return self._switch(ctx, name, False)

        functions: list[Function] = [list_skills, activate_skill, deactivate_skill]
        return {tool.name: tool for tool in map(builtin_tool, functions)}

    def _bringing(self, tool: str) -> set[str] | None:
        return self.needed_by.get(tool) or self.needed_by.get("".join(tool.partition("__")[:2]))

    def _switch(self, ctx: Context, name: str, on: bool) -> str:
        if name not in self._notes:
            reason = f"There is no skill {name!r}. {suggest(name, self._notes)}"
            raise ToolError(reason, "invalid_arguments")
        notes.write(ctx, self._notes[name], on)
        return f"Skill {name} is {'active' if on else 'inactive'} from the next turn."

    async def _switched_on(self, ctx: Context) -> list[str]:
        states = await notes.read(ctx, list(self._notes.values()))
        return [name for name, on in zip(self._notes, states, strict=True) if on is not False]
