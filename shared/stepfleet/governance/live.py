"""What can change under a run: the signed bundle, and its caller's scopes."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stepfleet.engine.context import Context
from stepfleet.governance.rules import ApprovalRule, Policy, Rule
from stepfleet.identity import Principal
from stepfleet.ids import made_at

if TYPE_CHECKING:
    from stepfleet.governance.bundle import Bundle
    from stepfleet.governance.callers import Callers


MAX_BUNDLE_WAIT_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Standing:
    caller: Principal | None
    """None if its keys are revoked."""
    bundle: Bundle | None = None

    def policies(self, own: Sequence[Policy]) -> Sequence[Policy]:
        return _merged(own, self.bundle.policies if self.bundle else ())

    def approvals(self, own: Sequence[ApprovalRule]) -> Sequence[ApprovalRule]:
        return _merged(own, self.bundle.approvals if self.bundle else ())


async def standing(ctx: Context, *, fresh: bool) -> Standing:
    """Returns when the run may start a step. `fresh` is worth a round trip after a long wait."""
    if ctx.runtime.store is None:
        await ctx.execution.pass_gate()
        return Standing(ctx.run.principal)
    callers = ctx.runtime.shared(Standing, lambda: _callers(ctx))
    if fresh or not callers.loaded:
        await callers.refresh()
    bundle = await _bundle(ctx) if callers.has_bundle else None
    await ctx.execution.pass_gate()
    return Standing(callers.now(ctx.run.principal), bundle)


# These two load Redis, which importing the library must not.
def _callers(ctx: Context) -> Callers:
    from stepfleet.governance.callers import Callers

    assert ctx.runtime.store
    return Callers(ctx.runtime.store, ctx.runtime)


async def _bundle(ctx: Context) -> Bundle:
    from stepfleet.governance.live_bundle import current_bundle

    while (bundle := await current_bundle(ctx.runtime)) is None:
        # An older run looks less often, since each look after parking adds to its log.
        now = time.time()
        wait = min(max((now - made_at(ctx.run.id)) / 4, 1), MAX_BUNDLE_WAIT_SECONDS)
        await ctx.idle_until(now + wait, type="policy_bundle")
    return bundle


def _merged[R: Rule](own: Sequence[R], signed: Sequence[R]) -> Sequence[R]:
    if not signed:
        return own
    replaced = {rule.id for rule in signed}
    return [*signed, *(rule for rule in own if rule.id not in replaced)]
