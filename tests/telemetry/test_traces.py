import secrets
import time
from collections import Counter

import pytest

from tests.support.collector import Collector, assert_one_tree
from tests.support.fleet import manifest
from tests.support.model_server import call, script
from tests.support.receiver import Receiver
from tests.support.waiting import until


def named(spans, name):
    [span] = [span for span in spans if span.name == name]
    return span


def test_one_trace_covers_three_services_across_parking(fleet, collector):
    turns = call("lookup", tag="a"), call("crawl", tag="b", gate="parked"), "done"
    run_id = fleet.submit(script(*turns))
    fleet.wait_for_status(run_id, "waiting")
    parked_ns = time.time_ns()
    fleet.open_gate("parked")
    usage = fleet.result(run_id)["usage"]

    spans = collector.trace_of(run_id, "process crawl")
    assert_one_tree(spans)
    assert Counter((s.service, s.name) for s in spans if not s.name.startswith("step ")) == {
        ("gateway", "submit helper"): 1,
        ("worker", "invoke_agent helper"): 1,
        ("worker", "chat scripted"): 3,
        ("worker", "execute_tool lookup"): 1,
        ("worker", "dispatch crawl"): 1,
        ("consumer", "process crawl"): 1,
        ("worker", "execute_tool crawl"): 1,
    }
    assert named(spans, "process crawl").parent == named(spans, "dispatch crawl").id
    assert named(spans, "invoke_agent helper").attributes["stepfleet.run.claims"] == 2
    for name in ("invoke_agent helper", "execute_tool crawl"):
        assert named(spans, name).began_ns < parked_ns < named(spans, name).ended_ns
    tokens = sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans)
    assert tokens == usage["input_tokens"] > 0


def test_nothing_that_was_said_leaves_in_a_span_or_a_label(fleet, collector):
    secret = "Hush" + secrets.token_hex(4)
    turns = call("refuse", reason=secret), call(secret), call("crawl", tag=secret), secret
    run = fleet.run(script(*turns), context={"key": secret}, metadata={secret: secret})
    assert run["output"] == secret

    spans = collector.trace_of(run["id"], "process crawl")
    assert {span.name: span.attributes["error.type"] for span in spans if span.failed} == {
        "execute_tool refuse": "error",
        "execute_tool (unknown)": "invalid_arguments",
    }
    assert not any(secret.encode() in body for body in collector.bodies)
    assert not any(secret in fleet.scrape(name).text for name in ("gateway", "worker", "consumer"))


def submit_under(fleet, traceparent, agent="helper"):
    body = {"agent": agent, "input": script("hi")}
    run = fleet.http.post("/runs", json=body, headers={"traceparent": traceparent}).json()
    assert fleet.result(run["id"])["status"] == "succeeded"
    return run["id"]


def test_a_run_joins_its_callers_trace(fleet, collector):
    trace, parent = secrets.token_hex(16), secrets.token_hex(8)
    spans = collector.trace_of(submit_under(fleet, f"00-{trace}-{parent}-01"))
    assert {span.trace for span in spans} == {trace}
    assert named(spans, "submit helper").parent == parent


@pytest.mark.parametrize("header", ["nonsense", f"00-{'0' * 32}-{'1' * 16}-01"])
def test_a_bad_traceparent_is_ignored(fleet, collector, header):
    assert named(collector.trace_of(submit_under(fleet, header)), "submit helper").parent == ""


def test_a_manifest_or_a_caller_turns_tracing_off(fleet, collector):
    for each in (
        manifest("public"),
        manifest("private", observability={"trace": False}),
        manifest("above", pattern="parallel", sub_agents=["private", "public"]),
    ):
        path = f"/manifests/{each['metadata']['name']}"
        fleet.http.post(path, json={"manifest": each}).raise_for_status()
    header = f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}"
    untraced = [submit_under(fleet, f"{header}-01", agent) for agent in ("private", "above")]
    untraced.append(submit_under(fleet, f"{header}-00"))
    # Each service sends its spans in order.
    collector.trace_of(submit_under(fleet, f"{header}-01", "public"))
    assert [collector.of_run(run_id) for run_id in untraced] == [[], [], []]


def test_a_tools_own_spans_go_under_its_call(fleet, collector):
    run = fleet.run(script(call("current_span"), "{results}"))
    assert named(collector.trace_of(run["id"]), "execute_tool current_span").id in run["output"]


def test_a_run_that_the_gateway_cancels_has_its_span(make_fleet, collector):
    telemetry = {"otlp_endpoint": collector.url, "trace_ratio": 0}
    fleet = make_fleet(telemetry=telemetry).start(workers=0)
    unsampled = fleet.submit("hi")
    headers = {"traceparent": f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01"}
    run_id = fleet.http.post("/runs", json={"agent": "helper", "input": "hi"}, headers=headers)
    run_id = run_id.json()["id"]
    for each in (unsampled, run_id):
        fleet.http.post(f"/runs/{each}/cancel").raise_for_status()
    fleet.gateway.terminate()  # what it has not sent yet is sent now

    assert_one_tree(spans := collector.of_run(run_id))
    assert named(spans, "invoke_agent helper").attributes["stepfleet.run.status"] == "cancelled"
    assert not collector.of_run(unsampled)


def test_a_killed_workers_steps_are_not_repeated(make_fleet):
    with Collector() as collector:
        fleet = make_fleet(telemetry={"otlp_endpoint": collector.url}, lease_seconds=2).start()
        run_id = fleet.submit(script(call("lookup", tag="a", gate="killed"), "done"))
        until(lambda: any(span.name == "chat scripted" for span in collector.of_run(run_id)))
        fleet.workers[0].kill()
        fleet.open_gate("killed")
        second = fleet.add_worker()
        assert fleet.result(run_id)["output"] == "done"
        second.terminate()

        assert_one_tree(spans := collector.trace_of(run_id))
        names = Counter(span.name for span in spans)
        assert (names["chat scripted"], names["execute_tool lookup"]) == (2, 1)


def test_a_retry_joins_the_trace_and_repeats_no_reused_step(fleet, collector):
    first = fleet.submit(script(call("lookup", tag="a", gate="retried"), "done"))
    until(lambda: any(span.name == "chat scripted" for span in collector.of_run(first)))
    fleet.http.post(f"/runs/{first}/cancel").raise_for_status()
    fleet.result(first)
    fleet.open_gate("retried")
    retry = fleet.http.post(f"/runs/{first}/retry").raise_for_status().json()["id"]
    assert fleet.result(retry)["output"] == "done"

    until(lambda: any(span.name == "invoke_agent helper" for span in collector.of_run(retry)))
    assert_one_tree(spans := collector.trace_of(first) + collector.of_run(retry))
    assert sum(span.name == "chat scripted" for span in spans) == 2


def test_a_failing_collector_holds_up_no_run_and_no_exit(make_fleet):
    with Receiver(then=503) as failing:
        fleet = make_fleet(telemetry={"otlp_endpoint": failing.url}).start()
        fleet.run(script("first"))
        failing.wait_for()
        assert fleet.run(script("second"))["output"] == "second"
        assert fleet.workers[0].terminate() == 0
