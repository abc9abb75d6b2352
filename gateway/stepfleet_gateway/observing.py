"""The gateway's metrics, and the span with which a run's trace begins."""

import time
from contextvars import ContextVar

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepfleet.runs import Run
from stepfleet.telemetry import metrics, spans
from stepfleet.telemetry.spans import Attributes, Span, SpanId

_request: ContextVar[Scope] = ContextVar("request")


class CountRequests:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, answered = time.monotonic(), False
        _request.set(scope)

        def count(status: int) -> None:
            nonlocal answered
            answered, route = True, _route(scope)
            metrics.http_requests(route, str(status)).inc()
            metrics.http_seconds(route).observe(time.monotonic() - began)

        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                count(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, counting)
        except Exception:
            if not answered:  # the layer above answers for it
                count(500)
            raise


class Submission:
    """Whether a run is traced is decided here, once, and stored with the run."""

    def __init__(self, traced: bool, ratio: float) -> None:
        self.traceparent = ""
        if traced and spans.exporter:
            sent = Headers(scope=_request.get({"headers": []})).get("traceparent", "")
            self._parent = SpanId.parse(sent) or SpanId.new_trace(ratio)
            self._id, self._began_ns = self._parent.child(), time.time_ns()
            if self._parent.sampled:
                self.traceparent = self._id.traceparent

    def accepted(self, run: Run) -> Run:
        metrics.submissions(run.agent).inc()
        if self.traceparent:
            attributes: Attributes = {"stepfleet.run.id": run.id, "gen_ai.agent.name": run.agent}
            name, times = f"submit {run.agent}", (self._began_ns, time.time_ns())
            spans.send(Span(name, "SERVER", self._id, self._parent, *times, attributes))
        return run


def _route(scope: Scope) -> str:
    """The template, since a path and a method are whatever a caller sends."""
    route = scope.get("route")
    if route and scope["method"] in (getattr(route, "methods", None) or ()):
        return f"{scope['method']} {route.path}"
    return metrics.OTHER
