import json
import shutil

from tests.support.fleet import ROOT
from tests.support.receiver import ALLOW_LOOPBACK, Receiver
from tests.support.waiting import until


def test_one_refund_through_a_new_version_a_restart_two_approvals_and_a_killed_worker(make_fleet):
    fleet = make_fleet(
        app="support", default_model="scripted", outbound=ALLOW_LOOPBACK, lease_seconds=4
    )
    manifest = ROOT / "examples/support/agents/support.yaml"
    shutil.copy(manifest, fleet.folder / "agents")
    scopes = ("runs:write", "runs:read", "support", "approvals:decide")
    clerk = fleet.client(fleet.new_key(scopes=scopes, subject="clerk"))
    finance = fleet.client(fleet.new_key(scopes=("approvals:decide", "finance"), subject="finance"))
    refunds = fleet.folder / "refunds.jsonl"
    fleet.start()

    with Receiver() as receiver:
        body = {"agent": "support", "input": "Refund A-1002", "webhook": {"url": receiver.url}}
        run_id = clerk.post("/runs", json=body).json()["id"]
        told = receiver.wait_for()[0].json
        assert told["type"] == "approval.requested"
        assert told["data"]["arguments"] == {"order_id": "A-1002", "amount": 80}
        fleet.wait_for_status(run_id, "waiting")

        newer = fleet.folder / "newer.yaml"
        newer.write_text(manifest.read_text().replace('"1.0"', '"2.0"').replace("> 50", "> 500"))
        applied = fleet.command("apply", str(newer))
        assert applied.returncode == 0, applied.stderr
        while fleet.services:
            fleet.services.pop().kill()
        fleet.redis.kill()
        fleet.redis.start()
        fleet.start()

        decide, yes = f"/approvals/{told['data']['id']}/decide", {"status": "approved"}
        answers = [who.post(decide, json=yes).status_code for who in (clerk, finance, finance)]
        assert answers == [403, 200, 409]
        until(lambda: refunds.exists() and refunds.read_text(), what="the refund to start")
        fleet.workers[0].kill()
        fleet.add_worker()
        run = fleet.result(run_id)

    assert [json.loads(line)["amount"] for line in refunds.read_text().splitlines()] == [80]
    assert [outcome["tool"] for outcome in run["unknown_outcomes"]] == ["refund"]
    assert [approval["approver"] for approval in run["approvals"]] == ["key finance"]
    assert "refund: approved by key finance" in fleet.command("runs", "show", run_id).stdout
    assert (run["agent_version"], run["usage"]["cost_usd"]) == ("1.0", 0.003)
    assert "second@example.com" not in json.dumps(fleet.events(run_id))
    clerk.close()
    finance.close()
