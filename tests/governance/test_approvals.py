import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepfleet.store import api_keys
from tests.support.approvals import audit_rows, decide, pending
from tests.support.model_server import call, script

RUNS = ("runs:write", "runs:read")


@pytest.fixture
def tag():
    return "t" + uuid.uuid4().hex


def paying(tag, **arguments):
    return script(call("pay", tag=tag, **arguments), "{results}")


def submit_as(fleet, key, input):
    with fleet.client(key) as http:
        return http.post("/runs", json={"agent": "helper", "input": input}).json()["id"]


def test_a_free_call_and_several_gated_ones_in_one_turn_with_decisions_racing(fleet, tag):
    pays = [call("pay", tag=tag, amount=amount) for amount in (5, 60, 61, 62)]
    run_id = fleet.submit(script([call("look", tag=tag), *pays], "{results}"))
    approvals = pending(fleet, run_id, 3)
    waiting_on = fleet.wait_for_status(run_id, "waiting")["waiting_on"]
    assert {each["approval_id"] for each in waiting_on} == {each["id"] for each in approvals}
    assert len(fleet.ledger(tag=tag)) == 2

    results = [f"saw {tag}", "paid 5"]
    with fleet.add_gateway() as other, ThreadPoolExecutor(4) as threads:
        racers = [(fleet.http, "approved"), (other, "denied"), (other, "approved")]
        for turn, approval in enumerate(approvals):
            order = racers[turn:] + racers[:turn]
            answers = [threads.submit(decide, http, approval, status) for http, status in order]
            answers = sorted((answer.result() for answer in answers), key=lambda a: a.status_code)
            assert [answer.status_code for answer in answers] == [200, 409, 409]
            won = answers[0].json()["status"] == "approved"
            results.append(f"paid {60 + turn}" if won else "[approval denied]")

    given = fleet.result(run_id)["output"].split("|")
    assert [text[: len(start)] for text, start in zip(given, results, strict=True)] == results
    paid = sorted(f"paid {entry['amount']:g}" for entry in fleet.ledger(tag=tag, tool="pay"))
    assert paid == [text for text in results if text.startswith("paid")]
    assert len(fleet.ledger(tag=tag, tool="look")) == 1
    for event_type, count in (("approval_request", 3), ("approval_decision", 3), ("tool_call", 5)):
        assert len(audit_rows(fleet, run_id, event_type)) == count


def test_a_parents_rule_gates_a_tool_two_sub_agents_down(fleet):
    run_id = fleet.submit("Pay.", "top")
    [waiting] = fleet.wait_for_status(run_id, "waiting")["waiting_on"]
    assert (waiting["tool"], fleet.ledger(tag="deep")) == ("pay", [])
    decide(fleet.http, {"id": waiting["approval_id"]})
    assert fleet.result(run_id)["output"] == "paid 100"
    assert len(fleet.ledger(tag="deep")) == 1


@pytest.mark.parametrize(("agent", "ending"), [("helper", "cancelled"), ("hasty", "expired")])
def test_a_cancel_or_an_expiry_closes_the_call_and_the_thread_goes_on(fleet, tag, agent, ending):
    run_id = fleet.submit(paying(tag), agent, thread_id=tag)
    if ending == "cancelled":
        fleet.wait_for_status(run_id, "waiting")
        fleet.http.post(f"/runs/{run_id}/cancel")
    [approval] = fleet.result(run_id)["approvals"]
    assert (approval["status"], decide(fleet.http, approval).status_code) == (ending, 409)
    messages = fleet.http.get(f"/threads/{tag}").json()["messages"]
    assert ending in next(message for message in messages if message["role"] == "tool")["content"]
    assert fleet.run("Hello", agent, thread_id=tag)["output"] == "echo: Hello"
    assert fleet.ledger(tag=tag) == []
    assert audit_rows(fleet, run_id, "approval_expired")[0]["data"]["status"] == ending

    fleet.http.delete(f"/threads/{tag}").raise_for_status()
    assert fleet.http.get(f"/approvals/{approval['id']}").status_code == 404


def test_one_approval_is_one_call(fleet, tag):
    run_id = fleet.submit(script(call("pay", tag=tag), call("pay", tag=tag), "{results}"))
    decide(fleet.http, pending(fleet, run_id)[0])
    decide(fleet.http, pending(fleet, run_id)[0], "denied", note="Once is enough.")
    first, second = fleet.result(run_id)["output"].split("|")
    assert (first, second.endswith("Once is enough.")) == ("paid 100", True)


def test_edited_arguments_are_validated_and_governed_again(fleet, tag):
    run_id = fleet.submit(paying(tag))
    [first] = pending(fleet, run_id)
    assert decide(fleet.http, first, edited_args={"amount": "x"}).status_code == 422
    assert decide(fleet.http, first, "denied", edited_args={"tag": tag}).status_code == 422
    with fleet.client(fleet.new_key(scopes=("approvals:decide", "finance"))) as finance:
        assert decide(finance, first, edited_args={"tag": tag, "amount": 5000}).status_code == 200
        [second] = pending(fleet, run_id)
        assert (second["required_scopes"], second["arguments"]["amount"]) == (["board"], 5000)
        assert decide(finance, second).status_code == 403
    with fleet.client(fleet.new_key("other")) as stranger:
        assert decide(stranger, second).status_code == 404
    decide(fleet.http, second)
    assert fleet.result(run_id)["output"].startswith("paid 5000\n[An approver changed")

    run_id = fleet.submit(paying(tag))
    decide(fleet.http, pending(fleet, run_id)[0], edited_args={"tag": tag, "memo": "a@example.com"})
    assert fleet.result(run_id)["output"].startswith("[guardrail blocked]")
    assert "a@example.com" not in json.dumps(fleet.events(run_id))
    assert [entry["amount"] for entry in fleet.ledger(tag=tag)] == [5000]


def test_nobody_is_asked_about_a_call_that_a_policy_or_a_guardrail_would_stop(fleet, tag):
    run = fleet.result(submit_as(fleet, fleet.new_key(scopes=RUNS), paying(tag)))
    assert (run["output"].startswith("[policy denied]"), run["approvals"]) == (True, [])
    [row] = audit_rows(fleet, run["id"], "policy_decision")
    assert (row["data"]["decision"], row["data"]["missing_scopes"]) == ("deny", ["pay"])
    run = fleet.run(paying(tag, memo="078-05-1120"))
    assert (run["output"].startswith("[guardrail blocked]"), run["approvals"]) == (True, [])
    assert fleet.ledger(tag=tag) == []


@pytest.mark.parametrize(
    ("left", "result"),
    [
        (None, "[policy denied] The key"),
        (RUNS, "[policy denied] Policy 'payers'"),
        (["pay"], "paid"),
    ],
    ids=["revoked", "narrowed", "rotated"],
)
def test_a_parked_run_has_only_the_scopes_that_its_caller_has_now(fleet, tag, left, result):
    key = fleet.new_key(scopes=(*RUNS, "pay"), subject=tag)
    run_id = submit_as(fleet, key, paying(tag))
    fleet.wait_for_status(run_id, "waiting")
    fleet.with_store(lambda store: api_keys.revoke(store, key.split("_")[1]))
    if left:
        fleet.new_key(scopes=left, subject=tag)
    decide(fleet.http, pending(fleet, run_id)[0])
    assert fleet.result(run_id)["output"].startswith(result)


def test_a_retry_neither_asks_nor_pays_again(fleet, tag):
    run_id = fleet.submit(script([call("pay", tag=tag), call("missing")], "{results}"))
    decide(fleet.http, pending(fleet, run_id)[0])
    fleet.result(run_id)
    again = fleet.result(fleet.http.post(f"/runs/{run_id}/retry").json()["id"])
    assert (again["output"].startswith("paid 100|"), again["approvals"]) == (True, [])
    assert len(fleet.ledger(tag=tag)) == 1


def test_the_command_lists_and_decides(fleet, tag):
    run_id = fleet.submit(paying(tag, memo="\x1b[2J"))
    [approval] = pending(fleet, run_id)
    listed = fleet.command("approvals").stdout
    assert (approval["id"] in listed, "\x1b" in listed) == (True, False)
    edited = json.dumps({"tag": tag, "amount": 7})
    assert fleet.command("approvals", "approve", approval["id"], "--args", edited).returncode == 0
    assert fleet.result(run_id)["output"].startswith("paid 7")
    assert "already approved" in fleet.command("approvals", "deny", approval["id"]).stderr
