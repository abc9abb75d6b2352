"""Limits: what a run has spent, and the checks before it spends more.

The counters are part of every commit, so they are right after a crash.
"""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.errors import RunError
from stepfleet.governance import estimates
from stepfleet.limits import Limits
from stepfleet.models.request import ModelRequest, Reply
from stepfleet.tools.gate import DeniedError
from stepfleet.tools.tool import Tool

EXCEEDED = "limit_exceeded"
DEFAULTS = Limits().model_dump(exclude_none=True)
REPLAY_SECONDS = 1
"""The clock leaves a resumed run this long to replay, so that it ends with what it had."""

_CLOCK = "max_wall_clock_seconds"
_MODEL_LIMITS = ("max_input_tokens", "max_output_tokens", "max_cost_usd")


@dataclass(slots=True)
class _Meter:
    caps: Mapping[str, Any]
    spent: dict[str, float]
    """By the name of the limit. The clock's entry is the time at which the meter began."""
    alarm: asyncio.TimerHandle | None = None


@dataclass(frozen=True, slots=True)
class Budget:
    """The run's limits, and those of each runner between it and here."""

    raised: Mapping[str, Any] = field(default_factory=dict)
    """What an admin granted to a retry."""
    ceilings: Mapping[str, Any] = field(default_factory=dict)
    hops: int = 0
    """How many agents called one another to reach this run."""
    meters: tuple[_Meter, ...] = ()
    precounts: bool = False
    """Whether any of them asks for it."""

    @contextmanager
    def metering(self, ctx: Context, caps: Mapping[str, Any]) -> Iterator[Budget]:
        """A budget that also holds what is spent beneath `ctx` to `caps`."""
        if not caps:
            yield self
            return
        journal, key = ctx.execution.journal, f"{len(self.meters)}:{ctx.path}"
        spent = journal.spending.setdefault(key, {_CLOCK: journal.stopwatch.seconds})
        meter = _Meter(self._granted(caps), spent)
        if _CLOCK in meter.caps:
            self._set_alarm(ctx, meter, min(REPLAY_SECONDS, meter.caps[_CLOCK]))
        try:
            precounts = self.precounts or bool(meter.caps.get("precount"))
            yield Budget(self.raised, self.ceilings, self.hops, (*self.meters, meter), precounts)
            if ctx.path:  # or every commit would carry the meters of all finished parts
                del journal.spending[key]
        finally:
            if meter.alarm:
                meter.alarm.cancel()

    def check_tool(self, ctx: Context, tool: Tool) -> None:
        # An MCP server is seldom an agent, so its call is refused only once that has been seen.
        hops = {"a2a": self.hops + 1, "mcp": self.hops}.get(tool.executor.transport, 0)
        for meter in self.meters:
            calls = meter.spent.get("max_tool_calls", 0)
            error = None
            if calls >= meter.caps.get("max_tool_calls", inf):
                error = self._exceeded(ctx, meter, "max_tool_calls", calls)
            elif hops > meter.caps.get("max_peer_hops", inf):
                error = self._exceeded(ctx, meter, "max_peer_hops", self.hops)
            if error := error or self._check_clock(ctx, meter):
                raise DeniedError(EXCEEDED, error.message)

    async def check_request(self, ctx: Context, model: str, request: ModelRequest) -> None:
        """Ends the run if it may not send `request`."""
        ahead = estimates.of(ctx, model, request) if self.precounts else {}
        for meter in self.meters:
            if error := self._check_model(ctx, meter, ahead) or self._check_clock(ctx, meter):
                await ctx.fail_run_gently(error)

    def count_tool(self) -> None:
        self._add({"max_tool_calls": 1})

    def count_reply(self, reply: Reply) -> None:
        tokens = {"max_input_tokens": reply.input_tokens, "max_output_tokens": reply.output_tokens}
        cost = {"unpriced": 1} if reply.cost_usd is None else {"max_cost_usd": reply.cost_usd}
        self._add({**tokens, **cost})

    def _add(self, amounts: Mapping[str, float]) -> None:
        for meter in self.meters:
            for name, amount in amounts.items():
                meter.spent[name] = meter.spent.get(name, 0) + amount

    def _granted(self, caps: Mapping[str, Any]) -> Mapping[str, Any]:
        if not (self.raised or self.ceilings):
            return caps
        raised = {k: v for k, v in self.raised.items() if k in caps or not self.meters}
        granted = {**caps, **raised}
        for name, ceiling in () if self.meters else self.ceilings.items():
            stricter = max if name == "precount" else min
            granted[name] = stricter(granted.get(name, ceiling), ceiling)
        return granted

    def _check_model(
        self, ctx: Context, meter: _Meter, ahead: Mapping[str, float]
    ) -> RunError | None:
        if "max_cost_usd" in meter.caps and meter.spent.get("unpriced"):
            reason = (
                "max_cost_usd cannot be held, since a model had no price or reported no tokens. "
                "Give its price under [prices]."
            )
            return _record(ctx, reason, limit="max_cost_usd", max=meter.caps["max_cost_usd"])
        for name in _MODEL_LIMITS:
            # Rounded, or ten calls at 0.1 would come to just under 1.
            spent, cap = round(meter.spent.get(name, 0), 9), meter.caps.get(name, inf)
            if spent >= cap or spent + ahead.get(name, 0) > cap:
                return self._exceeded(ctx, meter, name, spent, ahead.get(name, 0))
        return None

    def _check_clock(self, ctx: Context, meter: _Meter) -> RunError | None:
        if (elapsed := _elapsed(ctx, meter)) < meter.caps.get(_CLOCK, inf):
            return None
        return self._exceeded(ctx, meter, _CLOCK, round(elapsed, 2))

    def _set_alarm(self, ctx: Context, meter: _Meter, least_seconds: float) -> None:
        seconds = max(meter.caps[_CLOCK] - _elapsed(ctx, meter), least_seconds)
        meter.alarm = asyncio.get_running_loop().call_later(seconds, self._on_alarm, ctx, meter)

    def _on_alarm(self, ctx: Context, meter: _Meter) -> None:
        if ctx.execution.stopping:
            return
        if exceeded := self._check_clock(ctx, meter):
            ctx.execution.fail(exceeded)
        else:  # the run has been idle for some of the time
            self._set_alarm(ctx, meter, 0.01)

    def _exceeded(
        self, ctx: Context, meter: _Meter, name: str, spent: float, ahead: float = 0
    ) -> RunError:
        cap = meter.caps[name]
        more = f", and the next request needs about {ahead:.6g} more" if ahead else ""
        fix = "Raise it in the agent's limits, or in a retry."
        if self.ceilings.get(name) == cap:
            fix = "That is the operator's ceiling."
        reason = f"{name} is {cap:.12g}: {spent:.12g} is spent{more}. {fix}"
        return _record(ctx, reason, limit=name, max=cap, spent=spent)


def carried_over(spending: Mapping[str, Mapping[str, float]]) -> dict[str, Any]:
    """For a retry, which would otherwise be a way round every cap. Only its clock starts anew."""
    return {key: {**spent, _CLOCK: 0} for key, spent in spending.items()}


def _elapsed(ctx: Context, meter: _Meter) -> float:
    return ctx.execution.journal.stopwatch.seconds - meter.spent.get(_CLOCK, 0)


def _record(ctx: Context, reason: str, **row: Any) -> RunError:
    if ctx.emit("governance.limit_exceeded", **row):
        ctx.audit(EXCEEDED, **row)
    return RunError(EXCEEDED, reason, path=ctx.path)
