"""`spec.observability`."""

from stepfleet.manifests.blocks.base import Block


class Observability(Block):
    trace: bool = True
    """With `false`, no run of this agent, or of one that has it as a sub-agent, is traced."""
