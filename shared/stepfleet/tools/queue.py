"""Tools whose calls become jobs for consumers."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stepfleet.codec import encode_strict
from stepfleet.engine.context import Context
from stepfleet.errors import ConfigError, ToolError, suggest
from stepfleet.ids import new_id
from stepfleet.jobs import Consumer, Job
from stepfleet.store.outages import despite_outages
from stepfleet.tools.argument_schema import ArgumentSchema
from stepfleet.tools.deferred import DeferredExecutor
from stepfleet.tools.gate import Gate
from stepfleet.tools.tool import Tool, ToolResult, Transport

if TYPE_CHECKING:
    from stepfleet.settings import Settings


@dataclass
class QueueExecutor(DeferredExecutor):
    """The tool's timeout is the job's deadline."""

    binding: str
    consumers: Mapping[str, Consumer]
    """The app's."""
    schema: ArgumentSchema
    waits: bool = True
    transport: Transport = "queue"

    dispatches_by_commit = True

    def check_binding(self, settings: Settings) -> None:
        if self.binding not in (declared := {*self.consumers, *settings.queues}):
            raise ConfigError(
                f"nothing declares the queue binding {self.binding!r}. "
                f"{suggest(self.binding, declared)} Add an @app.consumer, or list it "
                "under [queues] in stepfleet.toml."
            )

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self.schema.check(arguments)

    async def dispatch(self, ctx: Context, tool: Tool, call_id: str, arguments: Any) -> Any:
        job_id = new_id("job")
        message = {
            "job_id": job_id,
            "binding": self.binding,
            "tool": tool.name,
            "tool_call_id": call_id,
            "arguments": arguments,
            "tenant_id": ctx.run.principal.tenant,
            "manifest_id": ctx.run.agent,
            "run_id": ctx.run.id,
            "idempotency_key": ctx.idempotency_key,
            "idempotent": tool.idempotent,
        }
        if traceparent := ctx.execution.observer.traceparent(ctx.path):
            message["traceparent"] = traceparent
        if ctx.runtime.store is None:
            return {"answer": await self._run_here(ctx, tool, message)}
        fields = {
            "message": encode_strict(message).decode(),
            "binding": self.binding,
            "tool": tool.name,
            "path": ctx.path.rpartition("/")[0],  # the call's, not its dispatch's
            "delivery": ctx.runtime.settings.queues.get(self.binding, "broker"),
            "idempotent": str(int(tool.idempotent)),
            "wait": str(int(self.waits)),
        }
        if (gate := ctx.inherited.get(Gate)) and (checks := gate.result_checks(tool.name)):
            fields["checks"] = encode_strict(checks).decode()
        deadline_ms = str(round(tool.timeout * 1000))
        ctx.effect(
            "dispatch_job", job_id, deadline_ms, *(x for pair in fields.items() for x in pair)
        )
        return {"job_id": job_id, "tool": tool.name, "waits": self.waits}

    async def wait(self, ctx: Context, ticket: Any) -> Any:
        if job_id := ticket.get("job_id"):
            about = {"job_id": job_id, "tool": ticket["tool"], "binding": self.binding}
            ctx.emit("job.dispatched", **about)
            if ticket["waits"]:
                await ctx.wait(job_id, type="job", **about)
        return ticket

    async def execute(self, ctx: Context, outcome: Any) -> Any:
        if (store := ctx.runtime.store) is None:
            return outcome["answer"]
        job_id = outcome["job_id"]
        if not outcome["waits"]:
            return (
                f"[queued] Job {job_id} will run in the background. Its result will come in a "
                "later message. Do not call the tool again for it."
            )
        from stepfleet.store import jobs  # loads Redis, which importing the library must not

        job, _ = await despite_outages(lambda: jobs.get(store, ctx.run.principal.tenant, job_id))
        assert job.result
        return ToolResult(job.result.content, job.result.error)

    async def _run_here(self, ctx: Context, tool: Tool, message: dict[str, Any]) -> Any:
        """A script has no queue, so the app's own handler serves the job at once."""
        if (consumer := self.consumers.get(self.binding)) is None:
            reason = f"The binding {self.binding!r} is served only on the fleet."
            raise ToolError(reason, "transport_unavailable")
        deadline_ms = round((time.time() + tool.timeout) * 1000)
        job = Job.from_message({**message, "thread_id": None, "deadline_ms": deadline_ms})
        return await ctx.invoke(consumer.handler, job)
