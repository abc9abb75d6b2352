"""Runners side by side."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from stepfleet.engine.branches import gather
from stepfleet.engine.context import Context
from stepfleet.errors import ConfigError
from stepfleet.runners import options
from stepfleet.runners.callbacks import Part, as_runner
from stepfleet.runners.composition import announced, named_runners, specs_of
from stepfleet.runners.runner import Runner

OnError = Literal["fail", "collect"]


@dataclass(frozen=True, slots=True)
class Failure:
    """Stands in for the output of a branch that failed under `on_error="collect"`."""

    error: dict[str, Any]
    """Its `code`, `message` and `path`."""


class Parallel(Runner):
    """All branches get the same input. The output is `{id: output}`, or `merge` of that."""

    def __init__(
        self,
        branches: Mapping[str, Part],
        *,
        merge: Part | None = None,
        concurrency: int | None = None,
        on_error: OnError = "fail",
    ) -> None:
        self.branches = named_runners("branches", branches, at_least=2)
        self.merge = None if merge is None else as_runner("merge", merge)
        if self.merge and "merge" in self.branches:
            raise ValueError("branches: the id 'merge' is taken by the merge step")
        check_fan_out(concurrency, on_error)
        self.concurrency = concurrency
        self.on_error = on_error

    def describe(self) -> dict[str, Any]:
        return {
            "flow": "fork",
            "concurrency": self.concurrency,
            "on_error": self.on_error,
            "children": specs_of(self.branches),
            **({"merge": {"id": "merge", **self.merge.get_spec()}} if self.merge else {}),
        }

    async def execute(self, ctx: Context, input: Any) -> Any:
        with announced(ctx, "Parallel"):
            work = {id: (branch, input) for id, branch in self.branches.items()}
            output = await fan_out(ctx, work, self.concurrency, self.on_error)
            if self.merge:
                output = await self.merge.call(ctx.child("merge"), output)
            ctx.emit("composition.merge_end")
            return output


def check_fan_out(concurrency: int | None, on_error: OnError) -> None:
    if concurrency is not None:
        options.whole_number("concurrency", concurrency)
    options.one_of("on_error", on_error, "fail", "collect")


async def fan_out(
    ctx: Context,
    work: Mapping[str, tuple[Runner, Any]],
    concurrency: int | None = None,
    on_error: OnError = "fail",
) -> dict[str, Any]:
    """`Parallel` with a width and inputs chosen at run time: `{id: (runner, input)}`."""

    async def branch(id: str) -> Any:
        here, (runner, input) = ctx.child(id), work[id]
        try:
            output = await runner.call(here, input)
        except Exception as error:
            failure = here.failure_of(error)
            here.emit("composition.branch_complete", branch=id, status="failed", error=failure)
            # A wrong setting is not recorded, and may be put right before a resume.
            if on_error == "fail" or isinstance(error, ConfigError):
                raise
            return Failure(failure)
        here.emit("composition.branch_complete", branch=id, status="succeeded")
        return output

    ctx.emit("composition.fork_start", branches=len(work))
    outputs = await gather(ctx, [partial(branch, id) for id in work], concurrency)
    return dict(zip(work, outputs, strict=True))
