"""Controls on a runner. They bind it and all that it calls."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.governance import estimates, inbox
from stepfleet.governance.budget import DEFAULTS, Budget
from stepfleet.governance.controls import Controls
from stepfleet.governance.errors import scrubbing_errors
from stepfleet.governance.governor import Governor
from stepfleet.governance.guardrails import Guardrails, Screen
from stepfleet.governance.policies import Audited
from stepfleet.governance.rules import ApprovalRule, Policy
from stepfleet.limits import Limits
from stepfleet.runners.callbacks import Part, as_runner
from stepfleet.runners.composition import specs_of
from stepfleet.runners.runner import Runner


class Governed(Runner):
    """Each control may also be given as a dict, in the form that it has in a manifest."""

    def __init__(
        self,
        runner: Part,
        *,
        policies: Iterable[Policy] = (),
        limits: Limits | None = None,
        guardrails: Guardrails | None = None,
        approvals: Iterable[ApprovalRule] = (),
    ) -> None:
        self.runner = as_runner("runner", runner)
        self.controls = Controls(
            policies=list(policies),
            limits=limits or Limits(),
            guardrails=guardrails or Guardrails(),
            approvals=list(approvals),
        )
        self.caps = self.controls.limits.stated()
        self.screen = Screen([self.controls.guardrails])

    def describe(self) -> dict[str, Any]:
        return {"controls": _Shown(self.controls), "children": specs_of({"agent": self.runner})}

    @cached_property
    def model_names(self) -> set[str]:
        """Those that its spec shows."""
        nodes = list(nodes_of(self.get_spec()))
        judges = (j for controls in _controls_in(nodes) for j in controls.guardrails.judges)
        named = [*(node.get("model") for node in nodes), *(judge.model for judge in judges)]
        return {name for name in named if isinstance(name, str)}

    async def execute(self, ctx: Context, input: Any) -> Any:
        if "max_cost_usd" in self.caps:
            estimates.require_prices(self.model_names, ctx.runtime)
        above = Governor.of(ctx)
        is_the_runs = ctx.inherited.get(Governed) is self
        with above.budget.metering(ctx, {} if is_the_runs else self.caps) as budget:
            ctx = Governor(budget, (*above.levels, self.controls)).over(ctx)
            with scrubbing_errors(ctx):
                output = await self.runner.call(ctx, await self._guarded_input(ctx, input))
        return await self.screen.passing(ctx, "final_response", output)

    async def _guarded_input(self, ctx: Context, input: Any) -> Any:
        guarded = await self.screen.passing(ctx, "user_input", input)
        if ctx.path and self.screen.guards("user_input"):
            # Nothing above has guarded the thread's history, which an agent here would fetch.
            whole = await ctx.conversation.with_history(ctx, input)
            if whole is not input:
                guarded, _ = await self.screen.redacted("user_input", whole)
        return guarded


async def run_on_fleet(ctx: Context, runner: Runner, raised: Mapping[str, Any]) -> Any:
    """Every run has a budget and is bound by the bundle, whatever its runner declares."""
    settings = ctx.runtime.settings
    ceilings = ctx.runtime.shared(Limits, settings.limit_ceilings.stated)
    caps = DEFAULTS | runner.caps if isinstance(runner, Governed) else DEFAULTS
    with Budget(raised, ceilings, ctx.run.hops).metering(ctx, caps) as budget:
        ctx = Governor(budget).over(ctx.providing(Governed, runner).providing(Audited, Audited()))
        input = await ctx.conversation.begin(ctx, partial(_screen_inbox, runner, budget))
        return await runner.call(ctx, input)


def nodes_of(spec: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    yield spec
    for child in (*spec.get("children", ()), *filter(None, [spec.get("merge")])):
        yield from nodes_of(child)


async def _screen_inbox(
    runner: Runner, budget: Budget, ctx: Context, results: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    # Any part of the runner may be shown the results, so the controls of every part apply.
    levels = {id(level): level for level in _controls_in(nodes_of(runner.get_spec()))}
    return await inbox.screened(Governor(budget, tuple(levels.values())), ctx, results)


def _controls_in(nodes: Iterable[Mapping[str, Any]]) -> Iterator[Controls]:
    return (shown.controls for node in nodes if isinstance(shown := node.get("controls"), _Shown))


class _Shown(dict[str, Any]):
    """Controls as JSON in a spec, from which they can be had again."""

    def __init__(self, controls: Controls) -> None:
        super().__init__(controls.model_dump(exclude_defaults=True, fallback=lambda m: m.name))
        self.controls = controls
