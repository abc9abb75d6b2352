"""A flood waits behind itself."""

from tests.support.fleet import manifest
from tests.support.model_server import call, script
from tests.support.waiting import until


def held_runs(fleet, count, **fields):
    gated = [script(call("lookup", tag="flood", gate="never"), "done") for _ in range(count)]
    return [fleet.submit(input, **fields) for input in gated]


def test_batch_runs_leave_room_and_a_flood_of_chats_lets_another_tenant_in(make_fleet):
    fleet = make_fleet(worker_slots=10).start()
    held_runs(fleet, 40, priority="batch")
    until(lambda: len(fleet.ledger()) == 9)
    assert fleet.run("a chat")["status"] == "succeeded"

    # One slot is left, so the ledger shows the order in which runs get it.
    fleet.submit(script(call("lookup", tag="first", gate="go"), "done"))
    until(lambda: fleet.ledger(tag="first"))
    flood = [fleet.submit(script(call("lookup", tag="acme"), "done")) for _ in range(30)]
    with fleet.client(fleet.new_key("other")) as other:
        input = script(call("lookup", tag="other"), "done")
        other.post("/runs", json={"agent": "helper", "input": input}).raise_for_status()
    fleet.open_gate("go")
    fleet.result(flood[-1])
    assert [entry["tag"] for entry in fleet.ledger()[10:]].index("other") <= 2


def test_a_tenant_full_of_artifacts_starts_no_run_until_some_are_erased(make_fleet):
    agent = manifest("helper", tools=["dump"], artifacts={"enabled": True})
    limits = {"tenants": {"acme": {"max_artifact_bytes": 40_000}}}
    fleet = make_fleet(app="large_results", manifests=[agent], tenant_limits=limits).start()
    dump, body = call("dump", chars=10_000), {"agent": "helper", "input": "x"}  # 16,000 bytes
    assert fleet.run(script(dump, "kept"), thread_id="small")["output"] == "kept"
    assert fleet.run(script(dump, dump, dump, "kept"), thread_id="large")["output"] == "kept"

    refused = fleet.http.post("/runs", json=body)
    assert (refused.status_code, refused.json()["code"]) == (429, "artifacts_full")
    assert refused.headers["retry-after"] == "60"
    with fleet.client(fleet.new_key("other")) as other:
        assert other.post("/runs", json=body).status_code == 202
    fleet.http.delete("/threads/large").raise_for_status()
    assert fleet.http.post("/runs", json=body).status_code == 202
    fleet.http.delete("/threads/small").raise_for_status()
    assert not fleet.redis.client.keys("*artifact*")
