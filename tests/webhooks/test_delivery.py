import json
import signal
import subprocess
import time
from datetime import datetime

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from stepfleet import verify_webhook
from stepfleet.store import runs
from tests.support.docs import blocks
from tests.support.fleet import Fleet
from tests.support.receiver import ALLOW_LOOPBACK, HANG, Receiver
from tests.support.waiting import until

TOKEN = "token-with-a-marker"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    options = {"retry_seconds": [0.05, 0.05], "timeout_seconds": 100}
    folder = tmp_path_factory.mktemp("fleet")
    with Fleet(folder, outbound=ALLOW_LOOPBACK, webhooks=options) as fleet:
        yield fleet.start()


def submit(fleet, receiver, seconds="0", **webhook):
    return fleet.submit(seconds, "sleeps", webhook={"url": receiver.url, **webhook})


def deliveries(fleet, run_id):
    return fleet.http.get(f"/webhooks/deliveries?run_id={run_id}").json()["items"]


def settled(fleet, run_id):
    return until(lambda: [d for d in deliveries(fleet, run_id) if d["status"] != "pending"])[0]


def codes(delivery):
    return [attempt["status_code"] for attempt in delivery["attempts"]]


def secret_of(client):
    return client.get("/webhooks/secret").raise_for_status().json()["secret"]


def test_a_delivery_outlives_two_refusals_and_the_death_of_its_sender(make_fleet):
    options = {"retry_seconds": [0.05, 0.05]}
    fleet = make_fleet(outbound=ALLOW_LOOPBACK, webhooks=options, lease_seconds=4).start()
    with Receiver(500, 503, HANG, token=TOKEN) as receiver:
        run_id = submit(fleet, receiver, token=TOKEN)
        receiver.wait_for(3)
        fleet.workers[0].kill()
        fleet.redis.kill()
        fleet.redis.start()
        fleet.add_worker()
        receiver.wait_for(4)
    delivery = settled(fleet, run_id)
    assert (delivery["status"], codes(delivery)) == ("delivered", [500, 503, None, 204])
    assert "worker stopped" in delivery["attempts"][2]["error"]
    assert {request.headers["webhook-id"] for request in receiver.requests} == {delivery["id"]}
    assert len({request.body for request in receiver.requests}) == 1
    for request in receiver.requests:
        event = Webhook(secret_of(fleet.http)).verify(request.body, request.headers)
        assert (event["type"], event["data"]) == ("run.succeeded", fleet.get(run_id))


def test_a_slow_answer_keeps_its_lease_and_no_answer_times_out(make_fleet):
    options = {"retry_seconds": [], "timeout_seconds": 6}
    fleet = make_fleet(outbound=ALLOW_LOOPBACK, webhooks=options, lease_seconds=4).start()
    with Receiver(then=HANG) as receiver:
        delivery = settled(fleet, submit(fleet, receiver))
    assert [each["error"] for each in delivery["attempts"]] == [
        "The receiver did not answer in time."
    ]


def test_each_ending_is_sent_if_it_was_asked_for(fleet):
    with Receiver() as receiver:
        unwanted = submit(fleet, receiver, events=["run.failed"])
        fleet.result(unwanted)
        failed, cancelled = submit(fleet, receiver, "no number"), submit(fleet, receiver, "600")
        fleet.with_store(lambda store: runs.signal(store, "acme", cancelled, "cancel"))
        events = [request.json for request in receiver.wait_for(2)]
    assert {event["type"]: event["data"] for event in events} == {
        "run.failed": fleet.get(failed),
        "run.cancelled": fleet.get(cancelled),
    }
    assert deliveries(fleet, unwanted) == []


def test_a_dead_delivery_is_listed_and_can_be_sent_again(fleet):
    with Receiver((307, {"location": "/elsewhere"}), 500, 500, 500) as receiver:
        run_id = submit(fleet, receiver)
        dead = settled(fleet, run_id)
        assert (dead["status"], codes(dead)) == ("dead", [307, 500, 500])
        listed = fleet.command("webhooks", "list", "--status", "dead", "--run", run_id, "--json")
        assert json.loads(listed.stdout) == [dead]
        assert fleet.command("webhooks", "redeliver", dead["id"]).returncode == 0
        assert codes(settled(fleet, run_id)) == [307, 500, 500, 500, 204]
    assert {(r.path, r.headers["webhook-id"]) for r in receiver.requests} == {("/hook", dead["id"])}
    row = fleet.command("webhooks", "list", "--limit", "1").stdout.splitlines()[1].split()
    assert row == [dead["id"], "run.succeeded", run_id, receiver.url, "delivered", "5", "204"]


def test_gone_ends_the_retries_and_retry_after_puts_them_off(fleet):
    with Receiver(410) as receiver:
        assert codes(settled(fleet, submit(fleet, receiver))) == [410]
    with Receiver((429, {"retry-after": "600"})) as receiver:
        run_id = submit(fleet, receiver)
        [waiting] = until(lambda: [d for d in deliveries(fleet, run_id) if d["attempts"]])
        times = waiting["next_attempt_at"], waiting["created_at"]
        then, now = map(datetime.fromisoformat, times)
        assert (then - now).total_seconds() >= 600
        fleet.http.post(f"/webhooks/deliveries/{waiting['id']}/redeliver").raise_for_status()
        assert codes(settled(fleet, run_id)) == [429, 204]


def test_a_receiver_that_hangs_holds_up_no_run_and_no_other_receiver(fleet):
    with Receiver(then=HANG) as hanging, Receiver() as healthy:
        run_ids = [submit(fleet, hanging) for _ in range(70)]
        assert {fleet.result(run_id)["status"] for run_id in run_ids} == {"succeeded"}
        hanging.wait_for(64)
        assert settled(fleet, submit(fleet, healthy))["status"] == "delivered"
        assert len(hanging.requests) == 64
        hanging.release()
        assert all(codes(settled(fleet, run_id)) == [204] for run_id in run_ids)


def test_the_token_and_the_query_reach_the_receiver_and_nothing_else(fleet):
    with Receiver(token=TOKEN) as receiver:
        run_id = submit(fleet, receiver, url=f"{receiver.url}?key={TOKEN}", token=TOKEN)
        delivery = settled(fleet, run_id)
    assert (codes(delivery), receiver.requests[0].path) == ([204], f"/hook?key={TOKEN}")
    refused = settled(fleet, submit(fleet, receiver, url=f"{receiver.url}?key={TOKEN}"))
    assert "Cannot connect" in refused["attempts"][0]["error"]

    on_disk = b"".join(path.read_bytes() for path in fleet.folder.rglob("*") if path.is_file())
    assert run_id.encode() in on_disk
    shown = json.dumps([delivery, refused, fleet.events(run_id), receiver.requests[0].json])
    assert TOKEN.encode() not in on_disk + shown.encode()


def test_an_earlier_secret_signs_until_its_grace_ends(fleet):
    def verifying(*secrets):
        with Receiver() as receiver:
            submit(fleet, receiver)
            [request] = receiver.wait_for()
        for secret in secrets:
            try:
                assert Webhook(secret).verify(request.body, request.headers) == verify_webhook(
                    request.body, request.headers, secret
                )
                yield secret
            except WebhookVerificationError:
                pass

    first = fleet.command("webhooks", "secret").stdout.strip()
    other_tenants = secret_of(fleet.client(fleet.new_key("other")))
    second = fleet.command("webhooks", "rotate").stdout.strip()
    assert first != second == secret_of(fleet.http)
    assert list(verifying(first, second, other_tenants)) == [first, second]
    third = fleet.http.post("/webhooks/secret/rotate?grace_seconds=0").json()["secret"]
    assert list(verifying(first, second, third)) == [third]
    rows = fleet.http.get("/audit?event_type=webhook_secret_rotated").json()["items"]
    assert [row["data"]["grace_seconds"] for row in rows] == [0, 86_400]


def test_deliveries_belong_to_the_runs_owner_and_the_secret_to_admins(fleet):
    with Receiver() as receiver:
        delivery = settled(fleet, submit(fleet, receiver))
    path = f"/webhooks/deliveries/{delivery['id']}"
    colleague = fleet.client(fleet.new_key(scopes=("runs:read", "runs:write")))
    for stranger in (colleague, fleet.client(fleet.new_key("other"))):
        assert stranger.get("/webhooks/deliveries").json()["items"] == []
        assert stranger.get(path).status_code == 404
        assert stranger.post(f"{path}/redeliver").status_code == 404
    assert colleague.get("/webhooks/secret").status_code == 403
    assert colleague.post("/webhooks/secret/rotate").status_code == 403
    assert fleet.client(fleet.new_key()).get(path).json() == delivery
    assert fleet.http.get(f"{path}:attempts").status_code == 404


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"url": "http://localhost:PORT/"}, "webhook.url: localhost is not a public address"),
        ({"url": "hook"}, "webhook.url: The URL cannot be used"),
        ({"events": ["run.done"]}, "run.succeeded"),
        ({"events": []}, "webhook.events"),
        ({"token": "a\r\nx: y"}, "webhook.token"),
    ],
)
def test_a_wrong_webhook_is_refused_and_no_run_is_made(fleet, wrong, cause):
    newest = fleet.http.get("/runs?limit=1").json()["items"]
    url = wrong.get("url", fleet.url).replace("PORT", str(fleet.port))
    body = {"agent": "sleeps", "input": "0", "webhook": {**wrong, "url": url}}
    response = fleet.http.post("/runs", json=body)
    assert response.status_code == 422
    assert cause in response.json()["detail"]
    assert fleet.http.get("/runs?limit=1").json()["items"] == newest


def test_the_manuals_request_is_delivered(fleet):
    with Receiver(token="for-your-proxy") as receiver:
        script = blocks("docs/webhooks.md", "sh")[0].replace("assistant", "helper")
        script = script.replace("https://shop.example/hooks", receiver.url)
        run = json.loads(subprocess.check_output(["sh", "-c", script], env=fleet.environment()))
        assert codes(settled(fleet, run["id"])) == [204]


def test_a_stopping_worker_records_the_answer_in_flight(make_fleet):
    fleet = make_fleet(outbound=ALLOW_LOOPBACK).start()
    with Receiver(HANG) as receiver:
        run_id = submit(fleet, receiver)
        receiver.wait_for()
        fleet.workers[0].send(signal.SIGTERM)
        until(lambda: "Draining" in fleet.workers[0].log)
        time.sleep(2)  # a worker that did not wait would be gone by now
    assert fleet.workers[0].process.wait(60) == 0
    assert [codes(delivery) for delivery in deliveries(fleet, run_id)] == [[204]]
