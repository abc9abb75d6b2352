"""The current code reads each released store format whole, and continues the work in it."""

import hashlib
import json
import subprocess
import sys
from collections import Counter

import pytest

from stepfleet import verify_webhook
from stepfleet.store import runs as run_store
from stepfleet.store.checks import FORMAT_VERSION
from tests.access.issuer import token
from tests.formats import snapshot
from tests.formats.app import RESUMED_GATE
from tests.formats.environment import BINARY_ARTIFACT, TRACE_ID, open_environment
from tests.formats.record import get_fixture_path, read_fixture
from tests.support.approvals import decide, pending
from tests.support.fleet import ROOT
from tests.support.model_server import call, script
from tests.support.waiting import until

FIXTURE_SHA256 = {1: "72a821505b91c951cd7ee2d2141d59d54cb16b7171ae78bfff1766d70317a73c"}
"""A fixture stands for users' data. If a change makes it fail, change the code or migrate."""
RUNS_AWAITING_APPROVAL = (
    "recovered",
    "on_old_manifest",
    "on_approval",
    "budgeted",
    "governed",
    "patterns",
    "a2a",
)


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def format_version(request):
    return request.param


@pytest.fixture
def recording(format_version):
    return read_fixture(format_version)


@pytest.fixture
def environment(recording, tmp_path):
    """The restored project and store, with a gateway but no other service."""
    with open_environment(tmp_path, resumed=True) as environment:
        fleet = environment.fleet
        environment.restore_recording(recording)
        fleet.open_gate(RESUMED_GATE)
        fleet.model.release(RESUMED_GATE)
        environment.providers.model("", "Hi again.", id="thinker")
        environment.providers.model("", "Hi again.", id="reasoner")
        fleet.start(workers=0)
        yield environment


def select_recorded_fields(actual, recorded):
    """Returns `actual` without the object fields that `recorded` lacks: a release may add some."""
    if isinstance(actual, dict) and isinstance(recorded, dict):
        shared_names = actual.keys() & recorded.keys()
        return {name: select_recorded_fields(actual[name], recorded[name]) for name in shared_names}
    if isinstance(actual, list) and isinstance(recorded, list) and len(actual) == len(recorded):
        return list(map(select_recorded_fields, actual, recorded, strict=True))
    return actual


def run_calls(fleet, *calls, **fields):
    return fleet.run(script(*calls, "{results}"), **fields)["output"]


def test_a_fixture_is_never_replaced(format_version):
    command = [sys.executable, "-m", "tests.formats.record"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1 and "never replaced" in result.stderr
    content = get_fixture_path(format_version).read_bytes()
    assert hashlib.sha256(content).hexdigest() == FIXTURE_SHA256[format_version]


def test_every_read_returns_what_the_release_returned(recording, environment):
    fleet, credentials = environment.fleet, recording["credentials"]
    for path, *recorded in recording["responses"]:
        actual = snapshot.get_response(fleet.http, path)
        assert select_recorded_fields(actual, recorded) == recorded, path
    artifact_paths = [path for path, *_ in recording["responses"] if path.startswith("/artifacts/")]
    assert BINARY_ARTIFACT in [fleet.http.get(path).content for path in artifact_paths]

    clients = {name: fleet.client(credentials[name]) for name in ("restricted", "other_tenant")}
    clients["jwt"] = fleet.client(token(sub="user-1", scope="runs:read"))
    for name, client in clients.items():
        assert [run["id"] for run in client.get("/runs").json()["items"]] == [
            recording["runs"][name]
        ]
    assert "The door is green." in clients["jwt"].get("/memories").text
    assert clients["restricted"].get("/audit").status_code == 403
    assert fleet.client(credentials["revoked"]).get("/runs").status_code == 401

    status = json.loads(fleet.command("bundle", "show", "--json").stdout)
    assert status["bundle"]["version"] == "2" and status["refusals"]["not_newer"] > 0


def test_every_unfinished_run_ends_and_repeats_no_recorded_step(recording, environment):
    fleet, runs, credentials = environment.fleet, recording["runs"], recording["credentials"]
    unfinished = [name for name in runs if name not in ("other_tenant", "erased")]
    unfinished = [name for name in unfinished if not fleet.get(runs[name])["ended_at"]]
    for service in ("worker", "cron", "consumer"):
        fleet.spawn(service)
    for name in RUNS_AWAITING_APPROVAL:
        [approval] = pending(fleet, runs[name])
        decide(fleet.http, approval).raise_for_status()
    fleet.with_store(
        lambda store: run_store.signal(store, "acme", runs["on_signal"], "documents", 7)
    )
    job_path = f"/jobs/{credentials['job_id']}/finish"
    headers = {"authorization": "", "x-consumer-token": credentials["job_token"]}
    fleet.http.post(job_path, json={"content": "rendered"}, headers=headers).raise_for_status()

    ended = {name: fleet.result(runs[name]) for name in unfinished}
    assert ended.pop("cancelling")["status"] == "cancelled"
    # Two calls of $0.02 were stored, so the third passes the limit of $0.05.
    over_budget = ended.pop("budgeted")
    assert over_budget["error"]["code"] == "limit_exceeded"
    assert over_budget["usage"]["cost_usd"] == pytest.approx(0.06)
    assert {run["status"] for run in ended.values()} == {"succeeded"}, ended
    outputs = {name: run["output"] for name, run in ended.items()}
    assert outputs.pop("in_charge").startswith("[outcome_unknown]")
    assert outputs.pop("recovered").split("|")[1] == "paid recovered"
    assert outputs.pop("governed").endswith("|paid governed")
    assert outputs.pop("queued_retry").endswith("|stocked being_retried")
    assert outputs == {
        "on_old_manifest": "saw on_old_manifest|paid on_old_manifest",
        "on_job": "saw on_job|did on_job|sealed",
        "on_claimed_job": "saw on_claimed_job|rendered",
        "on_approval": "saw on_approval|paid on_approval",
        "behind": "saw behind",
        "patterns": "an answer",
        "on_signal": 7,
        "a2a": "paid a2a",
        "on_peer": "peer answer",
        "on_timer": "awake",
        "on_model_retry": "Hi again.",
        "in_idempotent_tool": "saw in_idempotent_tool",
        "in_model_call": "one two three",
        "queued": "saw queued",
        "queued_batch": "saw queued_batch",
    }
    for name in ("recovered", "in_charge", "cancelling"):
        assert [each["tool"] for each in fleet.get(runs[name])["unknown_outcomes"]] == [
            "charge_card"
        ]
    until(lambda: fleet.http.get("/threads/later").json()["inbox_count"], what="the open job")

    lookup_tags = ("behind", "in_idempotent_tool", "over_budget", "queued", "queued_batch")
    assert Counter((entry["tool"], entry["tag"]) for entry in fleet.ledger()) == {
        **{("pay_invoice", tag): 1 for tag in RUNS_AWAITING_APPROVAL},
        **{("get_order", tag): 1 for tag in lookup_tags},
        ("job", "on_job"): 1,
        ("job", "open"): 1,
        ("read_context", "on_job"): 1,
        ("check_stock", "being_retried"): 1,
        ("model", "pattern"): 2,  # the answer after the payment, and the aggregator
    }
    # One turn in each of 16 runs, and a second in 5 of them.
    assert len(fleet.model.requests) == 16 + 5
    assert environment.external.peer_methods == ["GetTask"]
    [first_attempt] = [each for each in recording["ledger"] if each["tag"] == "in_idempotent_tool"]
    assert fleet.ledger(tag="in_idempotent_tool")[0]["key"] == first_attempt["key"]
    assert "Version three." in json.dumps(fleet.model.requests)

    until(lambda: not fleet.http.get("/webhooks/deliveries?status=pending").json()["items"])
    webhooks = {webhook.path: webhook for webhook in environment.external.webhooks}
    [secret] = [body for path, _, body in recording["responses"] if path == "/webhooks/secret"]
    expected = {503: "pending_webhook", 502: "erased", "hang": "webhook_in_flight"}
    for status, name in (expected | {204: "on_approval"}).items():
        webhook = webhooks[f"/hooks/{status}?secret=query"]
        event = verify_webhook(webhook.body, webhook.headers, secret["secret"])
        assert (event["type"], event["data"]["id"]) == ("run.succeeded", runs[name])
        assert webhook.headers["authorization"] == "Bearer webhook-token"
    assert webhooks["/hooks/204?a2a"].headers["x-a2a-notification-token"] == "push-token"
    until(lambda: bytes.fromhex(TRACE_ID) in environment.external.trace_bytes, what="the spans")


def test_new_runs_build_on_the_stored_data(recording, environment):
    fleet, runs = environment.fleet, recording["runs"]
    fleet.spawn("worker")
    environment.start_sandbox()

    body, headers = {"agent": "helper", "input": "once"}, {"idempotency-key": "k1"}
    assert fleet.http.post("/runs", json=body, headers=headers).json()["id"] == runs["idempotent"]
    assert fleet.http.post(f"/runs/{runs['retried']}/retry").json()["id"] == runs["retry"]
    retry = fleet.http.post(f"/runs/{runs['failed']}/retry?wait=60").json()
    assert retry["output"].startswith("charged failed|")
    assert [entry["tool"] for entry in fleet.ledger(tag="failed")] == ["check_stock"]

    inbox_answer = fleet.run(None, thread_id="inbox")["output"]
    assert "did inbox" in inbox_answer and "did read_inbox" not in inbox_answer
    recalled = run_calls(fleet, call("memory_recall", query="car", k=1), agent="remembering")
    assert [memory["text"] for memory in json.loads(recalled)] == ["The car is red."]
    fleet.run(question := "And the car?", "semantic", thread_id="semantic")
    [request] = fleet.model.requests_for(question)
    assert "Call me" in json.dumps(request) and "The car is red." in json.dumps(request)
    assert "The cat is black." not in environment.embeddings.texts  # its vectors were stored
    assert fleet.run("Thanks.", "compacting", thread_id="compacting")["status"] == "succeeded"
    [summary_request] = fleet.ledger(tag="compaction")
    # The stored summary covers the earlier parts.
    assert "Part 3." in summary_request["text"] and "Part 0." not in summary_request["text"]
    assert fleet.run("Hello again.", "gpt", thread_id="gpt")["output"] == "Hi again."
    assert "reasoner Private." in json.dumps(environment.providers.requests("/reasoner"))

    [ref] = [word for word in fleet.get(runs["artifacts"])["output"].split() if "art_" in word][:1]
    fetch = call("fetch_artifact", ref=ref.rstrip(":"), start=0, length=7)
    assert "row 0 é" in run_calls(fleet, fetch, thread_id="artifacts")
    read_notes = call("exec", command="cat notes.txt")
    assert run_calls(fleet, read_notes, agent="coder", thread_id="workspace") == "saved\n"

    fleet.run(question := "Which version?", "published")
    [request] = fleet.model.requests_for(question)
    system_prompt = request["messages"][0]["content"]
    assert system_prompt.startswith("Réponds poliment.") and system_prompt.endswith("Version two.")
    restricted_client = fleet.client(recording["credentials"]["restricted"])
    body = {"agent": "helper", "input": script(call("refund_order", tag="x"), "{results}")}
    refund = restricted_client.post("/runs?wait=60", json=body).json()
    assert refund["output"].startswith("[policy denied]")
