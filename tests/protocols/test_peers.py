"""One fleet calls another."""

import json

import pytest

from tests.support.fleet import Fleet, manifest
from tests.support.model_server import call, script, turn
from tests.support.published import DESK, PUBLISH, decide
from tests.support.receiver import ALLOW_LOOPBACK
from tests.support.waiting import until


def agents(other):
    def peer(name, **fields):
        return {"name": name, "url": f"{other.url}/a2a/{name}", "auth": "other", **fields}

    return [
        DESK,
        manifest("front", peers=[peer("desk", description="Knows about orders.")]),
        manifest("hurried", peers=[peer("desk", deadline_ms=300)]),
        manifest("relay", a2a=PUBLISH, peers=[peer("relay")], limits={"max_peer_hops": 3}),
    ]


@pytest.fixture(scope="module")
def fleets(tmp_path_factory):
    credential = {"hosts": ["127.0.0.1"], "tenants": ["acme"], "token_env": "OTHER_KEY"}
    settings = {"outbound": ALLOW_LOOPBACK, "credentials": {"other": credential}}
    with (
        Fleet(tmp_path_factory.mktemp("near"), **settings) as near,
        Fleet(tmp_path_factory.mktemp("far"), **settings) as far,
    ):
        for fleet, other in ((near, far), (far, near)):
            (fleet.folder / ".env").write_text(f"OTHER_KEY={other.key}\n")
            for each in agents(other):
                path = fleet.folder / f"agents/{each['metadata']['name']}.json"
                path.write_text(json.dumps(each))
            fleet.start()
        yield near, far


def asking(name, message):
    return script(call(f"peer_{name}", message=message), "{results}")


def test_a_peer_answers_and_its_credential_is_kept_nowhere(fleets):
    near, far = fleets
    run = near.run(text := asking("desk", script(call("lookup", tag="a"), "{results}")), "front")
    assert run["output"] == "found a"
    [offered] = near.model.requests_for(text)[0]["tools"]
    assert offered["function"]["description"] == "Knows about orders."
    assert far.key not in json.dumps(near.events(run["id"])) + near.workers[0].log


def test_a_slow_peer_parks_the_run_which_outlasts_its_worker(fleets):
    near, far = fleets
    run_id = near.submit(asking("desk", script(call("pay", tag="slow"), "{results}")), "front")
    [waiting] = near.wait_for_status(run_id, "waiting")["waiting_on"]
    assert (waiting["type"], waiting["peer"]) == ("peer", "desk")
    near.workers[0].terminate()
    decide(far, waiting["task_id"])
    near.workers[0] = near.add_worker()
    assert near.result(run_id)["output"] == "paid slow"
    assert len(far.ledger(tag="slow")) == 1


def test_a_task_is_cancelled_at_its_deadline(fleets):
    near, far = fleets
    run = near.run(asking("desk", script(turn("never", hold="never"))), "hurried")
    assert run["output"].startswith(("[timeout]", "[outcome_unknown]"))
    assert until(lambda: far.http.get("/runs?status=cancelled").json()["items"])


def test_a_cycle_stops_at_the_hop_limit(fleets):
    text = "the end"
    for _ in range(8):
        text = asking("relay", text)
    assert "max_peer_hops is 3" in fleets[0].run(text, "relay")["output"]
    runs = [run for each in fleets for run in each.http.get("/runs?agent=relay").json()["items"]]
    assert sorted(run["status"] for run in runs) == ["failed", *["succeeded"] * 3]


def parked_on_a_peer(near, tag, **fields):
    text = asking("desk", script(call("pay", tag=tag), "{results}"))
    run_id = near.submit(text, "front", **fields)
    [waiting] = near.wait_for_status(run_id, "waiting")["waiting_on"]
    return run_id, waiting["task_id"]


def deliveries(fleet, run_id):
    return fleet.http.get("/webhooks/deliveries", params={"run_id": run_id}).json()["items"]


def test_a_run_cancelled_with_no_worker_cancels_its_peers_task(fleets):
    near, far = fleets
    run_id, task_id = parked_on_a_peer(near, "cancelled", thread_id="t")
    near.workers[0].terminate()
    assert near.http.post(f"/runs/{run_id}/cancel").json()["status"] == "cancelled"
    assert "[outcome_unknown]" in near.http.get("/threads/t").text
    near.workers[0] = near.add_worker()
    far.wait_for_status(task_id, "cancelled")
    until(lambda: deliveries(near, run_id)[0]["status"] == "delivered")
    assert [each["type"] for each in deliveries(near, run_id)] == ["peer.cancel"]
    assert far.key not in json.dumps(deliveries(near, run_id))


def test_a_retry_asks_the_peer_again_only_when_told_to(fleets):
    near, far = fleets
    run_id, task_id = parked_on_a_peer(near, "redone")
    near.http.post(f"/runs/{run_id}/cancel")
    [unknown] = near.wait_for_status(run_id, "cancelled")["unknown_outcomes"]
    refused = near.result(near.http.post(f"/runs/{run_id}/retry", json={}).json()["id"])
    assert refused["output"].startswith("[outcome_unknown]")

    redo = near.http.post(f"/runs/{refused['id']}/retry", json={"redo": [unknown["path"]]}).json()
    [waiting] = near.wait_for_status(redo["id"], "waiting")["waiting_on"]
    assert waiting["task_id"] != task_id
    decide(far, waiting["task_id"])
    done = near.result(redo["id"])
    assert (done["output"], done["unknown_outcomes"]) == ("paid redone", [])
    assert deliveries(near, done["id"]) == []


def test_a_retry_of_a_failed_task_is_a_new_task(fleets):
    near, far = fleets
    run_id, task_id = parked_on_a_peer(near, "again")
    far.http.post(f"/runs/{task_id}/cancel")
    assert near.result(run_id)["output"].startswith("[provider_error]")
    retry = near.http.post(f"/runs/{run_id}/retry", json={}).json()
    run = until(lambda: (r := near.get(retry["id"]))["status"] in ("waiting", "succeeded") and r)
    assert run["status"] == "waiting", run["output"]
