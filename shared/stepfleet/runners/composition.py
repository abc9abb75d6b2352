"""What the compositions share, and the means to write a new one."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.runners import options
from stepfleet.runners.callbacks import Part, as_runner
from stepfleet.runners.runner import Runner


class Recipe(Runner):
    """A runner from `async def run(ctx, input)`, which calls other runners.

    `run` is not a step: it runs again on every resume, so it must be deterministic. `shape` is
    what `get_spec` shows.
    """

    def __init__(self, run: Callable[[Context, Any], Awaitable[Any]], /, **shape: Any) -> None:
        options.function("run", run)
        self._run = run
        self._shape = shape

    def describe(self) -> dict[str, Any]:
        return self._shape

    async def execute(self, ctx: Context, input: Any) -> Any:
        return await self._run(ctx, input)


def named_runners(option: str, parts: Mapping[str, Part], at_least: int) -> dict[str, Runner]:
    if not isinstance(parts, Mapping) or len(parts) < at_least:
        raise ValueError(f"{option} must be a dict of at least {at_least}, from id to runner")
    return {
        options.step_id(option, id): as_runner(f"{option}[{id!r}]", part)
        for id, part in parts.items()
    }


def specs_of(runners: Mapping[str, Runner]) -> list[dict[str, Any]]:
    return [{"id": id, **runner.get_spec()} for id, runner in runners.items()]


@contextmanager
def announced(ctx: Context, kind: str) -> Iterator[dict[str, Any]]:
    """Emits `composition.enter` and `exit`. What is put in the dict goes out with the exit."""
    ctx.emit("composition.enter", kind=kind)
    outcome: dict[str, Any] = {}
    try:
        yield outcome
    except Exception:
        ctx.emit("composition.exit", kind=kind, status="failed")
        raise
    ctx.emit("composition.exit", kind=kind, status="succeeded", **outcome)
