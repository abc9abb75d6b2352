"""The metrics, span and log fields of a consumer's attempt at a job."""

import time

from stepfleet.jobs import Job
from stepfleet.telemetry import logs, metrics, spans
from stepfleet.telemetry.spans import Attributes, Span, SpanId, outcome_of


class JobAttempt:
    """Make it in the task that starts the handler."""

    def __init__(self, binding: str, job: Job) -> None:
        self._binding = binding
        self._job = job
        self._began_ns = time.time_ns()
        self._parent = parent = SpanId.parse(job.traceparent)
        self._id = parent.child() if parent else None
        logs.about(run_id=job.run_id, job_id=job.job_id, trace_id=parent.trace if parent else "")
        if self._id:
            spans.enter(self._id)

    def ended(self, error_code: str | None) -> None:
        job, outcome, ended_ns = self._job, outcome_of(error_code), time.time_ns()
        metrics.jobs(self._binding, outcome).inc()
        metrics.job_seconds(self._binding).observe(max(ended_ns - self._began_ns, 0) / 1e9)
        if self._parent and self._id:
            attributes: Attributes = {
                "gen_ai.tool.name": job.tool,
                "stepfleet.run.id": job.run_id,
                "stepfleet.job.id": job.job_id,
                "stepfleet.job.attempt": job.attempt,
            }
            name, times = f"process {self._binding}", (self._began_ns, ended_ns)
            spans.send(Span(name, "CONSUMER", self._id, self._parent, *times, attributes, outcome))
