import json
import time

import pytest

from stepfleet import image
from tests.support.fleet import Fleet, manifest
from tests.support.model_server import call
from tests.support.provider_formats import Says
from tests.support.provider_server import KINDS, Fails
from tests.support.waiting import until

SUM = call("calculator", expression="1+1")
TOTAL = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
ESCALATION = {
    "enabled": True,
    "escalate_to": "anthropic/strong",
    "min_response_chars": 3,
    "low_confidence_markers": ["perhaps"],
}
MODELS = {
    "claude": {"id": "anthropic/claude", "thinking_budget": 1024, "cache": True},
    "gpt": {"id": "openai-responses/gpt", "thinking_budget": 1024},
    "plain": {"id": "openai-chat/plain"},
    "resilient": {
        "id": "openai-chat/first",
        "fallbacks": ["openai-responses/second"],
        "confidence_escalation": ESCALATION,
    },
    "narrow": {"id": "narrow/narrow"},
    "paced": {"id": "paced/paced"},
    "slow": {"id": "slow/slow"},
}


@pytest.fixture(scope="module")
def fleet(server, tmp_path_factory):
    manifests = [manifest(name, model=m, tools=["calculator"]) for name, m in MODELS.items()]
    manifests.append(manifest("typed", model=MODELS["plain"], output_schema=TOTAL))
    providers = {kind: server.provider(kind) for kind in KINDS} | {
        "test": server.provider("openai-chat"),
        "narrow": server.provider("openai-chat", max_concurrency=2),
        "paced": server.provider("openai-chat", requests_per_minute=300),
        "slow": server.provider("openai-chat", requests_per_minute=1),
    }
    settings = {"providers": providers, "lease_seconds": 3}
    settings["prices"] = {"openai-chat/plain": {"input": 1, "output": 10}}
    folder = tmp_path_factory.mktemp("fleet")
    with Fleet(folder, manifests=manifests, **settings) as fleet:
        yield fleet.start(workers=2)


def replace_workers(fleet, **settings):
    for worker in fleet.workers:
        worker.kill()
    fleet.workers = [fleet.spawn("worker", **settings) for _ in range(2)]
    for worker in fleet.workers:
        worker.wait_until_ready()


def test_thinking_outlasts_a_pause_and_a_change_of_worker(fleet, server):
    thinks = [Says(f"Adding {n}.", [SUM], thinking=f"private {n}") for n in (1, 2)]
    pause = Fails(429, headers={"retry-after": "4"})
    agents = ("claude", "gpt")
    models = [server.model("any", *thinks, pause, "Done", id=agent) for agent in agents]
    runs = [fleet.submit("Add", agent, thread_id=agent) for agent in agents]
    for run in runs:
        fleet.wait_for_status(run, "waiting")
    replace_workers(fleet)
    for agent, model, run in zip(agents, models, runs, strict=True):
        assert fleet.result(run)["output"] == "Done"
        _, _, before, after = server.requests(model)
        assert after == before
        text = json.dumps(after)
        places = [text.index(x) for x in ("private 1", "Adding 1", "private 2", "Adding 2")]
        assert places == sorted(places)
        public = [fleet.events(run), fleet.http.get(f"/threads/{agent}").json()]
        assert all("Adding 1" in str(x) and "private" not in str(x) for x in public)
        assert [event["type"] for event in public[0]].count("model.retry") == 1
    assert "cache_control" in server.requests(models[0])[0]


def test_a_long_retry_after_parks_the_run_and_frees_its_slot(make_fleet, server):
    providers = {"test": server.provider("openai-chat")}
    fleet = make_fleet(providers=providers, worker_slots=1).start()
    model = server.model("test", Fails(429, headers={"retry-after": "600"}), "Hi", id="scripted")
    parked = fleet.wait_for_status(fleet.submit("First"), "waiting")
    assert parked["waiting_on"][0]["reason"] == "rate_limited"
    assert fleet.run("Second")["output"] == "Hi"
    assert fleet.get(parked["id"])["status"] == "waiting" and len(server.requests(model)) == 2


def test_a_manifests_fallback_and_escalation_are_audited(fleet, server):
    server.model("any", Fails(400), id="first")
    server.model("any", "Perhaps two.", "Yes.", "No", id="second")
    server.model("any", "Two.", id="strong")
    run = fleet.run("Add", "resilient")
    assert run["output"] == "Two."
    rows = fleet.http.get(f"/audit?run_id={run['id']}&event_type=model_switch").json()["items"]
    assert sorted((r["data"]["from"], r["data"]["to"], r["data"]["reason"]) for r in rows) == [
        ("openai-chat/first", "openai-responses/second", "provider_error"),
        ("openai-responses/second", "anthropic/strong", "low_confidence"),
    ]
    assert [fleet.run("Add", "resilient")["output"] for _ in range(2)] == ["Yes.", "Two."]


def test_a_manifests_output_schema_and_the_cost(fleet, server):
    server.model("any", "Two.", '{"total": 2}', id="plain")
    run = fleet.run("Add", "typed")
    assert (run["output"], run["usage"]["cost_usd"]) == ({"total": 2}, 0.0004)


def test_a_retried_run_pays_again_only_for_what_failed(fleet, server):
    model = server.model("any", Fails(503), Says(calls=[SUM]), Fails(400), "Two.", id="plain")
    retried = fleet.http.post(f"/runs/{fleet.run('Add', 'plain')['id']}/retry").json()
    assert (fleet.result(retried["id"])["output"], len(server.requests(model))) == ("Two.", 4)

    server.model("any", "No.", "No.", "No.", '{"total": 2}', id="plain")
    failed = fleet.run("Add", "typed")
    assert failed["error"]["code"] == "invalid_output"
    retried = fleet.http.post(f"/runs/{failed['id']}/retry").json()
    assert fleet.result(retried["id"])["output"] == {"total": 2}


def test_images_over_http(fleet, server):
    model, url = server.model("any", "A cat", id="plain"), image(b"GIF89a...")
    part = {"type": "image_url", "image_url": {"url": url}}
    for fields in ({"images": [url]}, {"content": [{"type": "text", "text": "Who?"}, part]}):
        assert fleet.run([{"role": "user", **fields}], "plain", thread_id="cats")["output"]
    first, _, second = server.requests(model)[1]["messages"]
    assert first["content"] == [part] and second["content"][1] == part

    inside = fleet.run([{"role": "user", "images": [f"{server.url}/a.png"]}], "plain")
    assert "allow_hosts" in inside["error"]["message"] and len(server.requests(model)) == 2
    for wrong in ({"role": "user", "images": ["a.png"]}, {"role": "assistant", "images": [url]}):
        refused = fleet.http.post("/runs", json={"agent": "plain", "input": [wrong]})
        assert refused.status_code == 422 and "image" in refused.text


def test_concurrency_holds_across_workers_and_outlasts_a_lease(fleet, server):
    long = Says("Hi", delay=3.5)
    model = server.model("any", long, long, Says("Hi", delay=0.1), id="narrow")
    runs = [fleet.submit("Go", "narrow") for _ in range(10)]
    assert [fleet.result(run)["output"] for run in runs] == ["Hi"] * 10
    assert server.most_at_once(model) == 2


def test_the_rate_holds_across_workers(fleet, server):
    model, started = server.model("any", "Hi", id="paced"), time.monotonic()
    runs = [fleet.submit("Go", "paced") for _ in range(10)]
    assert [fleet.result(run)["output"] for run in runs] == ["Hi"] * 10
    assert all(at - started >= n * 0.2 - 0.01 for n, at in enumerate(sorted(server.times(model))))


def test_a_long_wait_for_a_turn_parks_the_run(fleet, server):
    server.model("any", "Hi", id="slow")
    assert fleet.run("Go", "slow")["output"] == "Hi"
    parked = fleet.wait_for_status(fleet.submit("Go", "slow"), "waiting")
    assert parked["waiting_on"][0]["type"] == "provider_limit"
    fleet.http.post(f"/runs/{parked['id']}/cancel")
    assert fleet.result(parked["id"])["status"] == "cancelled"


def test_a_dead_workers_slots_come_back(fleet, server):
    stuck = Says("Never", delay=60)
    model = server.model("any", stuck, stuck, "Hi", id="narrow")
    runs = [fleet.submit("Go", "narrow") for _ in range(2)]
    until(lambda: len(server.requests(model)) == 2)
    for worker in fleet.workers:
        worker.kill()
    for run in runs:
        fleet.http.post(f"/runs/{run}/cancel")
    replace_workers(fleet)
    assert fleet.run("Go", "narrow")["output"] == "Hi"
