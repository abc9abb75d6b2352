"""`spec.queues`."""

from pydantic import Field

from stepfleet.jobs import BINDING_NAME, DEFAULT_DEADLINE_SECONDS, MAX_DEADLINE_SECONDS
from stepfleet.manifests.blocks.base import RemoteTool
from stepfleet.manifests.deps import BuildDeps
from stepfleet.manifests.problems import at
from stepfleet.tools.argument_schema import ArgumentSchema
from stepfleet.tools.queue import QueueExecutor
from stepfleet.tools.tool import Tool


class QueueTool(RemoteTool):
    """A tool whose calls become jobs for a consumer."""

    queue_binding: str = Field(pattern=BINDING_NAME)
    """The name of an `@app.consumer`, or an entry of the `queues` setting."""
    deadline_ms: int = Field(DEFAULT_DEADLINE_SECONDS * 1000, gt=0, le=MAX_DEADLINE_SECONDS * 1000)
    """How long after its dispatch a job expires."""
    wait: bool = True
    """If false, the model is told at once that the job is queued. The result goes to the thread."""

    def build_tools(self, deps: BuildDeps) -> list[Tool]:
        with at("args_schema"):
            schema = ArgumentSchema(self.args_schema)
        executor = QueueExecutor(self.queue_binding, deps.app.consumers, schema, self.wait)
        with at("queue_binding"):
            executor.check_binding(deps.runtime.settings)
        return [self.tool(executor, timeout=self.deadline_ms / 1000)]
