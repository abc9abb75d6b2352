"""A runner that fails, and is not resumed, when its worker dies."""

from typing import Any

from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.runners.composition import specs_of
from stepfleet.runners.runner import Runner
from stepfleet.store import leases
from stepfleet.store.outages import despite_outages


class Transient(Runner):
    """Parking and an orderly handover are no interruption. Only a lapsed lease is."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    def describe(self) -> dict[str, Any]:
        return {"children": specs_of({"agent": self.runner})}

    async def execute(self, ctx: Context, input: Any) -> Any:
        if (store := ctx.runtime.store) is None:
            return await self.runner.call(ctx, input)
        tenant, done = ctx.run.principal.tenant, ctx.child("#transient-end")

        async def lapses() -> int:
            return await despite_outages(lambda: leases.count_lapses(store, tenant, ctx.run.id))

        before = await ctx.child("#transient-start").step("lapses", lapses)
        # A sub-agent that had finished by the time of the death replays like any other.
        if not done.is_recorded() and await lapses() > before:
            reason = "The worker died, and execution.mode is transient. Submit the run again."
            raise RunError("interrupted", reason, path=ctx.path)
        try:
            output = await self.runner.call(ctx, input)
        except RunError:
            await done.step("lapses", lapses)
            raise
        await done.step("lapses", lapses)
        return output
