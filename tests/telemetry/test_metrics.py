import re

import httpx
import pytest
from prometheus_client import REGISTRY, CollectorRegistry, Counter

from stepfleet.settings import Settings
from stepfleet.store import policy_bundle
from stepfleet.store.connection import Store
from stepfleet.telemetry import fleet_metrics, metrics
from stepfleet_consumers import tool_service
from tests.access.bundles import PUBLIC_KEY
from tests.support.collector import Scrape
from tests.support.fleet import ROOT
from tests.support.model_server import call, script
from tests.support.receiver import Receiver
from tests.support.redis_server import free_port
from tests.support.waiting import until


def test_work_is_counted_once_though_the_run_is_replayed(fleet):
    before = {name: fleet.scrape(name) for name in ("gateway", "worker", "consumer")}

    def rise(service, name, **labels):
        now, was = (one(name, **labels) or 0 for one in (fleet.scrape(service), before[service]))
        return now - was

    turns = call("lookup", tag="a"), call("ship", tag="refuses", gate="counted"), "done"
    with Receiver() as receiver:
        webhook = {"url": receiver.url, "events": ["run.succeeded"]}
        run_id = fleet.submit(script(*turns), webhook=webhook)
        fleet.wait_for_status(run_id, "waiting")
        assert fleet.scrape("gateway")("open_jobs") == 1
        fleet.open_gate("counted")
        usage = fleet.result(run_id)["usage"]
        until(lambda: rise("worker", "webhook_attempts_total", status="delivered") == 1)
    until(lambda: rise("worker", "run_seconds_count"))  # counted last, after the ending is stored

    assert rise("gateway", "submissions_total", agent="helper") == 1
    assert rise("gateway", "http_requests_total", route="POST /runs", status="202") == 1
    assert rise("gateway", "http_request_seconds_count", route="GET /runs/{run_id}") >= 2
    assert rise("worker", "runs_total", agent="helper", status="succeeded") == 1
    assert rise("worker", "run_seconds_count") == rise("worker", "run_start_seconds_count") == 1
    assert rise("worker", "steps_total", kind="model") == 3
    assert rise("worker", "model_calls_total", model="test/scripted", outcome="ok") == 3
    assert rise("worker", "model_call_seconds_count") == 3
    assert rise("worker", "tokens_total", type="input") == usage["input_tokens"] > 0
    assert rise("worker", "tokens_total", type="output") == usage["output_tokens"] > 0
    assert rise("worker", "cost_dollars_total") == pytest.approx(usage["cost_usd"])
    assert rise("worker", "tool_calls_total", tool="lookup", outcome="ok") == 1
    assert rise("worker", "tool_calls_total", tool="ship", outcome="rate_limited") == 1
    assert rise("worker", "tool_call_seconds_count") == 1
    assert rise("consumer", "jobs_total", binding="ship", outcome="rate_limited") == 1
    assert rise("consumer", "job_seconds_count") == 1
    assert fleet.scrape("worker")("worker_slots") == 1000
    assert fleet.scrape("cron")("duties_total", duty="lapsed_runs") >= 1


@pytest.mark.parametrize("service", ["worker", "consumer", "cron"])
def test_a_service_at_work_is_healthy(fleet, service):
    until(lambda: fleet.probe(service, "/ready").is_success)
    assert [fleet.probe(service, path).status_code for path in ("/health", "/x")] == [200, 404]
    assert fleet.scrape(service)("loop_lag_seconds_count") > 0
    until(lambda: fleet.scrape("gateway")("members", service=service) == 1)


def test_a_path_or_a_method_is_never_a_label(fleet):
    for method, path in [("GET", "/odd-path"), ("GET", "/runs/odd-id"), ("PATCH", "/runs")]:
        fleet.http.request(method, path)
    assert not re.search("odd-|PATCH", fleet.scrape("gateway").text)


def test_a_taken_port_is_explained(fleet):
    refused = fleet.command("cron")
    assert refused.returncode
    assert "STEPFLEET_TELEMETRY__METRICS_PORTS__CRON" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_a_blocked_worker_is_unhealthy_and_the_backlog_shows(make_fleet):
    port = free_port()
    telemetry = {"metrics_ports": {"worker": port}, "metrics_host": "localhost"}
    options = {"operator_tenant": "acme", "stall_seconds": 2, "lease_seconds": 2}
    fleet = make_fleet(app="observed", telemetry=telemetry, **options).start()

    def probe(path):
        return fleet.http.get(f"http://127.0.0.1:{port}{path}")

    def figures():
        return Scrape(fleet.http.get("/metrics"))

    blocking = fleet.submit(script(call("block_until", gate="free"), "done"))
    until(lambda: "The runs loop is blocked" in probe("/health").text)
    assert [probe(path).status_code for path in ("/health", "/ready")] == [503, 503]
    assert Scrape(probe("/metrics"))("loop_silence_seconds", loop="runs") > 2
    until(lambda: figures()("members", service="worker") == 0)
    waiting = [fleet.submit(script("hi"), priority="batch") for _ in range(3)]
    assert figures()("backlog_runs", priority="batch") == 3
    until(lambda: figures()("oldest_due_seconds") > 0)

    fleet.open_gate("free")
    assert {fleet.result(run_id)["status"] for run_id in (blocking, *waiting)} == {"succeeded"}
    until(lambda: probe("/ready").is_success)
    assert (figures()("backlog_runs"), figures()("oldest_due_seconds")) == (0, 0)
    assert Scrape(probe("/metrics"))("loop_lag_seconds_sum", loop="runs") > 2

    fleet.redis.kill()
    until(lambda: "No sweep has succeeded" in probe("/ready").text)
    assert probe("/health").is_success


async def read_figures(store):
    text = await fleet_metrics.render(store)
    return Scrape(httpx.Response(200, content=text, request=httpx.Request("GET", "/metrics")))


async def test_bundle_refusals_show_and_an_outage_is_no_empty_backlog(redis_server):
    bundle = {"source": "bundle.json", "public_key": PUBLIC_KEY}
    async with Store(Settings(redis_url=redis_server.url, policy_bundle=bundle)) as store:
        for _ in range(2):
            await policy_bundle.refuse(store, "not_newer", "Too old.")
        figures = await read_figures(store)
        assert figures("bundle_refusals_total", fault="not_newer") == 2
        assert [figures(name) for name in ("bundle_loaded", "bundle_failing")] == [0, 1]

        manual = (ROOT / "docs/observability.md").read_text()
        own = [family.name for family in REGISTRY.collect() if family.name.startswith("stepfleet")]
        names = {*own, *re.findall(r"# TYPE (\w+)", figures.text)}
        assert not [name for name in names if f"`{name.removeprefix('stepfleet_')}" not in manual]
        for used in re.findall(r"stepfleet_\w+", manual):
            assert any(used.startswith(name) for name in names), used

        redis_server.kill()
        figures = await read_figures(store)
        assert (figures("redis_up"), figures("backlog_runs")) == (0, None)


def test_a_label_has_a_cap_on_its_values_and_loses_no_count():
    registry = CollectorRegistry()
    runs = metrics.Bounded(Counter("runs", "", ["agent", "status"], registry=registry))
    for name in ["x" * 1000, *map(str, range(1000)), "0"]:
        runs(name, "failed").inc()
    [family] = registry.collect()
    counts = {sample.labels["agent"]: sample.value for sample in family.samples}
    assert (len(counts), sum(counts.values())) == (metrics.MAX_LABEL_VALUES + 1, 1002)
    assert (counts["0"], counts[metrics.OTHER]) == (2, 901)
    assert {sample.labels["status"] for sample in family.samples} == {"failed"}


async def test_the_sandbox_and_the_browser_count_their_requests():
    def count():
        labels = {"route": "/health", "status": "200"}
        return REGISTRY.get_sample_value("stepfleet_http_requests_total", labels) or 0

    port, before = free_port(), count()
    stop = await tool_service.listen(tool_service.new_api(), "127.0.0.1", port)
    async with httpx.AsyncClient(verify=False) as client:
        await client.get(f"http://127.0.0.1:{port}/health")
    await stop()
    assert count() == before + 1
