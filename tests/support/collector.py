"""An OTLP/HTTP receiver on loopback, and a reader of Prometheus's text format."""

import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import until


@dataclass
class Span:
    service: str
    name: str
    trace: str
    id: str
    parent: str
    began_ns: int
    ended_ns: int
    attributes: dict
    failed: bool


class Collector:
    def __init__(self):
        self.spans, self.bodies = [], []
        take = self._take

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                is_otlp = self.headers["content-type"] == "application/x-protobuf"
                if known := is_otlp and self.path == "/v1/traces":
                    take(body)
                self.send_response(200 if known else 404)
                self.send_header("content-length", "0")
                self.end_headers()

            def log_message(self, *_): ...

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def of_run(self, run_id):
        return [span for span in self.spans if span.attributes["stepfleet.run.id"] == run_id]

    def trace_of(self, run_id, *names):
        """The run's spans, once its first and last and the named ones have come."""
        wanted = {"submit", "invoke_agent", *names}

        def arrived():
            found = {span.name for span in self.of_run(run_id)}
            return wanted <= found | {name.split()[0] for name in found}

        until(arrived, what=f"the spans {wanted}")
        return self.of_run(run_id)

    def _take(self, body):
        self.bodies.append(body)
        batch = []
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            service = _values(group.resource.attributes)["service.name"].removeprefix("stepfleet-")
            for one in (span for scope in group.scope_spans for span in scope.spans):
                ids = one.trace_id.hex(), one.span_id.hex(), one.parent_span_id.hex()
                times = one.start_time_unix_nano, one.end_time_unix_nano
                failed = one.status.code == one.status.STATUS_CODE_ERROR
                batch.append(Span(service, one.name, *ids, *times, _values(one.attributes), failed))
        self.spans += batch

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def _values(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


def assert_one_tree(spans):
    """One trace, no span twice, and every span under the first."""
    ids = {span.id for span in spans}
    assert len({span.trace for span in spans}) == 1
    assert len(ids) == len(spans)
    assert [span.name.split()[0] for span in spans if span.parent not in ids] == ["submit"]


class Scrape:
    def __init__(self, response):
        self.text = response.raise_for_status().text
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the matching series, or None if there is none."""
        named = [s for s in self.samples if s.name == f"stepfleet_{name}"]
        values = [s.value for s in named if labels.items() <= s.labels.items()]
        return sum(values) if values else None
