"""Hands spans to the OpenTelemetry SDK, which batches and sends them on a thread of its own."""

import threading
from importlib.metadata import version

from opentelemetry import context, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from stepfleet.telemetry.spans import Span, SpanId

MAX_UNSENT_SPANS = 20_000
CLOSE_SECONDS = 3
_PATH = "/v1/traces"


class _ChosenIds(IdGenerator, threading.local):
    next: SpanId

    def generate_trace_id(self) -> int:
        return int(self.next.trace, 16)

    def generate_span_id(self) -> int:
        return int(self.next.span, 16)


class Exporter:
    """Its provider is not the global one, through which libraries would send URLs and errors."""

    def __init__(self, service: str, endpoint: str) -> None:
        about = {"service.name": f"stepfleet-{service}", "service.version": version("stepfleet")}
        self._ids = _ChosenIds()
        self._provider = TracerProvider(
            ALWAYS_ON, Resource.create(about), shutdown_on_exit=False, id_generator=self._ids
        )
        sender = OTLPSpanExporter(endpoint.rstrip("/").removesuffix(_PATH) + _PATH)
        self._provider.add_span_processor(
            BatchSpanProcessor(sender, max_queue_size=MAX_UNSENT_SPANS, schedule_delay_millis=1000)
        )
        self._tracer = self._provider.get_tracer("stepfleet")

    def send(self, span: Span) -> None:
        self._ids.next = span.id
        made = self._tracer.start_span(
            span.name,
            _under(span.parent, context.Context()),
            trace.SpanKind[span.kind],
            span.attributes,
            start_time=span.began_ns,
        )
        if span.outcome != "ok":
            made.set_attribute("error.type", span.outcome)
            made.set_status(trace.StatusCode.ERROR)
        made.end(max(span.ended_ns, span.began_ns))  # two hosts' clocks may differ

    def enter(self, span: SpanId) -> None:
        context.attach(_under(span, context.get_current()))

    def close(self) -> None:
        """A collector that is down must not hold up the process's exit."""
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(CLOSE_SECONDS)


def _under(parent: SpanId, rest: context.Context) -> context.Context:
    if not parent.span:
        return rest
    flags = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    ids = trace.SpanContext(int(parent.trace, 16), int(parent.span, 16), False, flags)
    return trace.set_span_in_context(trace.NonRecordingSpan(ids), rest)
