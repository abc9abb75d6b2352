"""One runner after another."""

from collections.abc import Mapping
from typing import Any

from stepfleet.engine.context import Context
from stepfleet.runners.callbacks import Part
from stepfleet.runners.composition import announced, named_runners, specs_of
from stepfleet.runners.runner import Runner


class Sequence(Runner):
    """Each step's output is the next one's input."""

    def __init__(self, steps: Mapping[str, Part]) -> None:
        self.steps = named_runners("steps", steps, at_least=1)

    def describe(self) -> dict[str, Any]:
        return {"flow": "sequence", "children": specs_of(self.steps)}

    async def execute(self, ctx: Context, input: Any) -> Any:
        with announced(ctx, "Sequence"):
            for id, step in self.steps.items():
                input = await step.call(ctx.child(id), input)
            return input
