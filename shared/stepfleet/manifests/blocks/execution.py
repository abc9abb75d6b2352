"""`spec.execution`."""

from typing import Literal

from stepfleet.manifests.blocks.base import Block
from stepfleet.runners.runner import Runner
from stepfleet.runners.transient import Transient


class ExecutionBlock(Block):
    mode: Literal["durable", "transient"] = "durable"
    """A `transient` agent fails as `interrupted` when its worker dies, and is not resumed."""

    def wrap(self, runner: Runner) -> Runner:
        return Transient(runner) if self.mode == "transient" else runner
