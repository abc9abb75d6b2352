"""The metrics and spans of a run. Work is reported once it is stored, by whoever stored it."""

import time
from collections.abc import Container
from typing import Any

from stepfleet.codec import decode
from stepfleet.engine.observer import DoneStep, Observer
from stepfleet.ids import made_at
from stepfleet.store.entries import Commit, End, History
from stepfleet.store.leases import Claim
from stepfleet.telemetry import logs, metrics, spans
from stepfleet.telemetry.spans import Attributes, Kind, Span, SpanId, outcome_of

_DISPATCH = "/dispatch"


def log_about(claim: Claim) -> None:
    trace = SpanId.parse(claim.traceparent)
    logs.about(run_id=claim.run_id, trace_id=trace.trace if trace else "")


class RunObserver(Observer):
    def __init__(self, claim: Claim, history: History, visited: Container[str] = ()) -> None:
        """`visited` has the paths of the steps that the run has come to."""
        self._claim = claim
        self._visited = visited
        self._unstored: list[DoneStep] = []
        parent = spans.parent_from(claim.traceparent)
        self._trace = _Trace(claim, parent, history) if parent else None
        if claim.fence == 1:
            waited = max(time.time() - made_at(claim.run_id), 0)
            metrics.start_seconds("batch" if claim.batch else "interactive").observe(waited)

    def step_began(self, path: str) -> None:
        if self._trace:
            spans.enter(self._trace.id_of(path))

    def step_done(self, step: DoneStep) -> None:
        if not step.record.reused:
            self._unstored.append(step)

    def stored(self, commit: Commit) -> None:
        steps, self._unstored = self._unstored, []
        if not commit.first_event_id:
            return  # the run's new owner does this work again, and reports it
        for step in steps:
            if step.commit is commit:
                self._report(step)
            else:
                self._unstored.append(step)
        if isinstance(end := commit.transition, End):
            agent = self._claim.agent
            metrics.runs(agent, end.status).inc()
            metrics.run_seconds(agent).observe(max(time.time() - made_at(self._claim.run_id), 0))
            if self._trace:
                self._trace.end(end)

    def traceparent(self, path: str) -> str:
        return self._trace.id_of(path).traceparent if self._trace else ""

    def _report(self, step: DoneStep) -> None:
        record, name = step.record, step.subject
        outcome = outcome_of(record.error["code"]) if record.error else "ok"
        seconds = max(step.ended_ns - step.began_ns, 0) / 1e9
        metrics.steps(record.kind).inc()
        if name and record.kind == "model":
            metrics.model_calls(name, outcome).inc()
            metrics.model_seconds(name).observe(seconds)
            if reply := record.value:
                _count_spending(name, reply)
        elif name and record.kind == "tool":
            if record.value:
                outcome = outcome_of(record.value["error"])
            metrics.tool_calls(name, outcome).inc()
            if step.path + _DISPATCH not in self._visited:
                metrics.tool_seconds(name).observe(seconds)
        if self._trace:
            self._trace.step(step, outcome, step.path + _DISPATCH in self._visited)


def _count_spending(model: str, reply: dict[str, Any]) -> None:
    for type, amount in (
        ("input", reply["input_tokens"]),
        ("output", reply["output_tokens"]),
        ("cache_read", reply.get("cache_read_tokens", 0)),
        ("cache_write", reply.get("cache_write_tokens", 0)),
    ):
        if amount > 0:
            metrics.tokens(model, type).inc(amount)
    if (dollars := reply["cost_usd"] or 0) > 0:
        metrics.cost(model).inc(dollars)


class _Trace:
    """Attributes hold ids, declared names, counts and codes; nothing that was said or returned."""

    def __init__(self, claim: Claim, parent: SpanId, history: History) -> None:
        self._claim = claim
        self._parent = parent
        self._id = parent.child(claim.run_id)
        starts = (decode(e) for e in history.events if e.startswith(b'["stream.tool_start"'))
        self._calls_began_ns = {path: at_ms * 1_000_000 for _, path, at_ms, _ in starts}

    def id_of(self, path: str) -> SpanId:
        return self._id.child(f"/{path}")

    def step(self, step: DoneStep, outcome: str, deferred: bool) -> None:
        name, kind, attributes = _describe(step)
        attributes |= {"stepfleet.run.id": self._claim.run_id, "stepfleet.step.path": step.path}
        began_ns = step.began_ns
        if kind == "PRODUCER":
            self._calls_began_ns.setdefault(step.path.removesuffix(_DISPATCH), began_ns)
        elif deferred:  # its own step only takes in the answer
            began_ns = self._calls_began_ns.pop(step.path, began_ns)
        id = self.id_of(step.path)
        spans.send(Span(name, kind, id, self._id, began_ns, step.ended_ns, attributes, outcome))

    def end(self, end: End) -> None:
        claim = self._claim
        attributes: Attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": claim.agent,
            "stepfleet.tenant": claim.principal.tenant,
            "stepfleet.run.id": claim.run_id,
            "stepfleet.run.status": end.status,
            "stepfleet.run.claims": claim.fence,
        }
        times = round(made_at(claim.run_id) * 1e9), time.time_ns()
        outcome = outcome_of(end.error["code"]) if end.error else "ok"
        name = f"invoke_agent {claim.agent}"
        spans.send(Span(name, "INTERNAL", self._id, self._parent, *times, attributes, outcome))


def _describe(step: DoneStep) -> tuple[str, Kind, Attributes]:
    record, name = step.record, step.subject
    if name and record.kind == "model":
        provider, _, model = name.partition("/")
        attributes: Attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model or name,
        }
        if reply := record.value:
            attributes["gen_ai.usage.input_tokens"] = reply["input_tokens"]
            attributes["gen_ai.usage.output_tokens"] = reply["output_tokens"]
            attributes["stepfleet.stop_reason"] = reply["stop_reason"]
            if reply["cost_usd"] is not None:
                attributes["stepfleet.cost_usd"] = reply["cost_usd"]
        return f"chat {model or name}", "CLIENT", attributes
    if name and record.kind == "tool":
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        return f"execute_tool {name}", "INTERNAL", attributes
    if name and record.kind == "dispatch":
        return f"dispatch {name}", "PRODUCER", {"gen_ai.tool.name": name}
    return f"step {record.kind}", "INTERNAL", {}
