"""Puts the five controls, in their order, around every tool and model beneath a context.

On the way in: approvals, guardrails, limits, policies. All but the first also come before a person
is asked. On the way out: guardrails, then judges.
"""

from collections.abc import Awaitable, Callable
from copy import copy
from itertools import count
from typing import Any

from stepfleet.codec import encode
from stepfleet.engine.context import SCRUB_ERRORS, Context
from stepfleet.governance import approvals, estimates, judges, live, policies
from stepfleet.governance.budget import Budget
from stepfleet.governance.controls import Controls
from stepfleet.governance.guardrails import Screen
from stepfleet.governance.pii import Redactor
from stepfleet.governance.rules import ApprovalRule
from stepfleet.models.failures import ModelError
from stepfleet.models.request import ModelRequest, Reply
from stepfleet.models.supervisor import OnText, Supervisor
from stepfleet.tools.gate import Admitted, Gate, validate
from stepfleet.tools.tool import Tool, ToolResult


class Governor:
    def __init__(self, budget: Budget, levels: tuple[Controls, ...] = ()) -> None:
        self.budget = budget
        self.levels = levels
        """The outermost first. Each adds to those above it, and none can undo them."""
        self.guardrails = Screen(level.guardrails for level in levels)
        self.screens = self.guardrails.guards("output")
        self._policies = [policy for level in levels for policy in level.policies]
        self._approvals = [rule for level in levels for rule in level.approvals]
        self._judges = [judge for level in levels for judge in level.guardrails.judges]
        self._judging = False

    @staticmethod
    def of(ctx: Context) -> Governor:
        return ctx.inherited.get(Gate) or Governor(Budget())

    def over(self, ctx: Context) -> Context:
        if any(level.guardrails.providers for level in self.levels):
            ctx = ctx.providing(SCRUB_ERRORS, Redactor().value)
        return ctx.providing(Gate, self).providing(Supervisor, self)

    async def admit(
        self, ctx: Context, place: Context, tool: Tool, arguments: dict[str, Any]
    ) -> Admitted:
        met: set[str] = set()
        note = ""
        for number in count(1):
            step = place.child(f"approval-{number}")
            rules: list[ApprovalRule] = []
            if not step.is_recorded():
                now = await live.standing(ctx, fresh=number > 1)
                self.guardrails.check_arguments(ctx, tool.name, arguments)
                self.budget.check_tool(ctx, tool)
                passed = policies.check(ctx, now.caller, now.policies(self._policies), tool.name)
                validated = validate(tool, arguments)
                in_force = now.approvals(self._approvals)
                if not (rules := approvals.needed(in_force, met, tool.name, arguments, validated)):
                    policies.allow(ctx, passed, tool.name)
                    self.budget.count_tool()
                    return Admitted(validated, note, passed)
            decision, answered = await approvals.ask(ctx, step, tool, arguments, rules)
            met |= answered
            if (edited := decision.get("edited_args")) is not None:
                # Whoever approved before has not seen these.
                arguments, met = edited, answered
                decision["edited_args"] = shown = self.guardrails.marked(tool.name, edited)
                note = f"\n[An approver changed the arguments to {encode(shown).decode()}]"
            approvals.announce(step, tool, decision)
        raise AssertionError("the loop ends only by a decision")

    async def screen(self, ctx: Context, tool: str, result: ToolResult) -> ToolResult:
        return await self.guardrails.result(ctx, tool, result)

    def scrub(self, text: str) -> str:
        return Redactor().text(text) if self.screens else text

    def result_checks(self, tool: str) -> list[dict[str, Any]]:
        guardrails = (level.guardrails for level in self.levels)
        return [each.as_json() for each in guardrails if each.checks_results_of(tool)]

    def reviews(self, tool: str) -> bool:
        return any(judge.covers(tool) for judge in self._judges)

    async def review(
        self, ctx: Context, tool: str, arguments: str, result: ToolResult
    ) -> list[dict[str, Any]]:
        silent = copy(self)
        silent._judging = True
        return await judges.score_all(
            silent.over(ctx), self._judges, tool, arguments, result.content
        )

    def rule(self, ctx: Context, scores: list[dict[str, Any]]) -> ToolResult | None:
        return judges.rule(ctx, scores)

    async def admit_request(self, ctx: Context, model: str, request: ModelRequest) -> None:
        await self.budget.check_request(ctx, model, request)

    async def supervise(
        self,
        ctx: Context,
        metered: ModelRequest | None,
        complete: Callable[[OnText], Awaitable[Reply]],
        on_text: OnText,
    ) -> Reply:
        try:
            if self._judging:  # a judge's words are not the agent's
                reply = await complete(lambda _: None)
            else:
                reply = await self.guardrails.reply(ctx, complete, on_text)
        except ModelError as error:
            if error.spent:
                self.budget.count_reply(error.spent)
            raise
        self.budget.count_reply(estimates.filled_in(metered, reply) if metered else reply)
        return judges.score_alone(reply) if self._judging else reply
