"""What each process counts. The app's own metrics, in the default registry, are served too."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

MAX_LABEL_VALUES = 100
MAX_LABEL_CHARS = 128
OTHER = "(other)"

QUICK = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)
SLOW = (0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)

disable_created_metrics()  # type: ignore[no-untyped-call]


class Bounded[M: (Counter, Gauge, Histogram)]:
    """A metric's series. Tenants name agents and tools, so each label has a cap on its values."""

    def __init__(self, metric: M) -> None:
        self._metric: M = metric
        self._series: dict[tuple[str, ...], M] = {}
        self._values: dict[int, set[str]] = {}

    def __call__(self, *labels: str) -> M:
        return self._series.get(labels) or self._find(labels)

    def _find(self, labels: tuple[str, ...]) -> M:
        kept = tuple(self._kept(index, value) for index, value in enumerate(labels))
        self._series[kept] = series = self._metric.labels(*kept)
        return series

    def _kept(self, index: int, value: str) -> str:
        values = self._values.setdefault(index, set())
        if len(values) < MAX_LABEL_VALUES and len(value) <= MAX_LABEL_CHARS:
            values.add(value)
        return value if value in values else OTHER


def _counter(name: str, meaning: str, *labels: str) -> Bounded[Counter]:
    return Bounded(Counter(f"stepfleet_{name}", meaning, labels))


def _gauge(name: str, meaning: str, *labels: str) -> Bounded[Gauge]:
    return Bounded(Gauge(f"stepfleet_{name}", meaning, labels))


def _seconds(
    name: str, meaning: str, buckets: tuple[float, ...], *labels: str
) -> Bounded[Histogram]:
    return Bounded(Histogram(f"stepfleet_{name}_seconds", meaning, labels, buckets=buckets))


http_requests = _counter("http_requests", "Requests that were answered.", "route", "status")
http_seconds = _seconds("http_request", "Time until the answer began.", QUICK, "route")
submissions = _counter("submissions", "Submissions that were given a run.", "agent")
runs = _counter("runs", "Runs that ended.", "agent", "status")
run_seconds = _seconds("run", "From a run's submission to its end.", SLOW, "agent")
start_seconds = _seconds("run_start", "From submission to the first claim.", QUICK, "priority")
slots = _gauge("worker_slots", "A worker's slots.", "state")
steps = _counter("steps", "Steps that were performed and recorded.", "kind")
model_calls = _counter("model_calls", "Recorded attempts at a model.", "model", "outcome")
model_seconds = _seconds("model_call", "How long an attempt took.", SLOW, "model")
tokens = _counter("tokens", "Tokens in answered model calls.", "model", "type")
cost = _counter("cost_dollars", "The cost of answered model calls with a price.", "model")
tool_calls = _counter("tool_calls", "Recorded tool calls.", "tool", "outcome")
tool_seconds = _seconds("tool_call", "How long a tool ran on a worker.", QUICK, "tool")
jobs = _counter("jobs", "Attempts at a job by a consumer.", "binding", "outcome")
job_seconds = _seconds("job", "How long a handler ran.", SLOW, "binding")
deliveries = _counter("webhook_attempts", "Attempts, by the delivery's status after.", "status")
duties = _counter("duties", "Duties that cron completed.", "duty")
loop_lag = _seconds("loop_lag", "How late an event loop's timer fired.", QUICK, "loop")
loop_silence = _gauge("loop_silence_seconds", "Time since an event loop last turned.", "loop")
