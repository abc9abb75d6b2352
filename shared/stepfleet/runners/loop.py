"""One runner, again and again."""

import time
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.runners import options
from stepfleet.runners.callbacks import Function, Part, as_runner, callback
from stepfleet.runners.composition import announced, specs_of
from stepfleet.runners.runner import Runner


class Loop(Runner):
    """The body's output is its next input. It runs at least once, and is never cut short.

    `composition.exit` gives the `reason` for stopping: `until`, `times` or `max_seconds`.
    """

    def __init__(
        self,
        body: Part,
        *,
        times: int = 10,
        until: Function | None = None,
        max_seconds: float | None = None,
    ) -> None:
        if until is not None:
            options.function("until", until)
        if max_seconds is not None:
            options.number("max_seconds", max_seconds)
        self.body = as_runner("body", body)
        self.times = options.whole_number("times", times)
        self.until = until
        self.max_seconds = max_seconds

    def describe(self) -> dict[str, Any]:
        return {
            "flow": "loop",
            "times": self.times,
            "max_seconds": self.max_seconds,
            "children": specs_of({"body": self.body}),
        }

    async def execute(self, ctx: Context, input: Any) -> Any:
        with announced(ctx, "Loop") as outcome:
            deadline = None
            if self.max_seconds is not None:
                deadline = await _now(ctx.child("clock-0")) + self.max_seconds
            iteration, reason = 0, None
            while not reason:
                iteration += 1
                here = ctx.child(f"iteration-{iteration}")
                here.emit("composition.iteration_start", iteration=iteration)
                input = await self.body.call(here, input)
                reason = await self._reason_to_stop(ctx, iteration, input, deadline)
                here.emit("composition.iteration_exit", iteration=iteration, reason=reason)
            outcome.update(reason=reason, iterations=iteration)
            return input

    async def _reason_to_stop(
        self, ctx: Context, iteration: int, output: Any, deadline: float | None
    ) -> str | None:
        asking = ctx.child(f"until-{iteration}")
        if self.until and await callback(asking, self.until, output, check=bool):
            return "until"
        if iteration == self.times:
            return "times"
        if deadline is not None and await _now(ctx.child(f"clock-{iteration}")) >= deadline:
            return "max_seconds"
        return None


async def _now(ctx: Context) -> float:
    async def read() -> float:
        return time.time()

    return float(await ctx.step("clock", read))
