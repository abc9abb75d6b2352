"""Jobs whose outcome is unknown, or whose results their runs never take."""

import json

import pytest

from tests.support.fleet import Fleet
from tests.support.jobs import get_job, job_ids
from tests.support.model_server import call, script
from tests.support.waiting import until


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    options = {"app": "loose_ends", "queues": {"render": "http"}, "lease_seconds": 5}
    with Fleet(tmp_path_factory.mktemp("fleet"), **options) as fleet:
        fleet.spawn("consumer", secret_key="")
        yield fleet.start()


def post(fleet, path, **body):
    return fleet.http.post(path, json=body).raise_for_status().json()


def claim(fleet, job_id, **terms):
    post(fleet, f"/jobs/{job_id}/claim", claim="the-tests", **terms)


def finish(fleet, job_id, content="done", **fields):
    post(fleet, f"/jobs/{job_id}/finish", content=content, **fields)


def lose(fleet, job_id):
    """A repeated claim starts its lease anew, so the job may have been claimed before."""
    claim(fleet, job_id, lease_seconds=0.1)
    until(lambda: get_job(fleet, job_id)["status"] == "lost")


def unknown(run):
    return [(each["tool"], each["path"]) for each in run["unknown_outcomes"]]


def retry(fleet, run_id, **body):
    return post(fleet, f"/runs/{run_id}/retry", **body)["id"]


def cancel(fleet, run_id):
    return post(fleet, f"/runs/{run_id}/cancel?wait=30")


def abandon_two_jobs(fleet, second_part):
    """The run, its job that had begun, and its job that had not."""
    first_part = script([call("render", n=1), call("render", n=2), call("vital")])
    run_id = fleet.submit(json.dumps([first_part, second_part]), "goes-on")
    begun, unclaimed, vital = job_ids(fleet, run_id, 3)
    claim(fleet, begun)
    finish(fleet, vital, is_error=True)
    job_ids(fleet, run_id, 4)
    return run_id, begun, unclaimed


def test_a_stopped_branch_starts_no_job_but_lets_an_unsafe_one_end(fleet):
    run_id, begun, unclaimed = abandon_two_jobs(fleet, script(call("render", n=3), "over"))
    assert get_job(fleet, unclaimed)["status"] == "cancelled"
    finish(fleet, begun)
    assert unknown(cancel(fleet, run_id)) == []


def test_a_lost_job_that_nothing_waits_for_is_listed_and_its_tool_refused(fleet):
    run_id = fleet.submit(script([call("later"), call("render")], call("later"), "{results}"))
    later, render = job_ids(fleet, run_id, 2)
    lose(fleet, later)
    finish(fleet, render)
    run = fleet.result(run_id)
    assert "[outcome_unknown] An earlier call of later" in run["output"]
    assert unknown(run) == [("later", "turn-1/call-0")]


def test_one_that_is_lost_after_its_run_ended_is_listed_and_can_be_redone(fleet):
    run_id = fleet.run(script(call("later"), "over"))["id"]
    lose(fleet, *job_ids(fleet, run_id))
    assert unknown(fleet.get(run_id)) == [("later", "turn-1/call-0")]
    again = retry(fleet, run_id, redo=["turn-1/call-0"])
    assert unknown(fleet.result(again)) == []
    assert get_job(fleet, *job_ids(fleet, again))["status"] == "queued"


def test_a_retry_sends_again_a_job_that_the_cancel_closed(fleet):
    run_id = fleet.submit(script([call("later"), call("render")], "over"))
    job_ids(fleet, run_id, 2)
    cancel(fleet, run_id)
    again = retry(fleet, run_id)
    fleet.wait_for_status(again, "waiting")
    assert sum(event["type"] == "job.dispatched" for event in fleet.events(again)) == 2


@pytest.mark.parametrize("ending", ["succeeded", "lost"])
def test_a_retry_does_not_repeat_a_job_that_ended_unseen(fleet, ending):
    first_part = script([call("render"), call("vital")], "{results}")
    run_id = fleet.submit(json.dumps([first_part, script(call("vital", n=2))]), "goes-on")
    begun, vital = job_ids(fleet, run_id, 2)
    claim(fleet, begun)
    finish(fleet, vital, is_error=True)
    job_ids(fleet, run_id, 3)
    if ending == "succeeded":
        finish(fleet, begun, "paid once")
    else:
        lose(fleet, begun)
    listed = unknown(cancel(fleet, run_id))

    again = retry(fleet, run_id)
    waiting_on = fleet.wait_for_status(again, "waiting")["waiting_on"]
    assert [each["tool"] for each in waiting_on] == ["vital"]
    finish(fleet, waiting_on[0]["job_id"])
    output = fleet.result(again)["output"]
    if ending == "succeeded":
        assert (output, listed) == ("paid once|done", [])
    else:
        assert "[outcome_unknown]" in output and listed == [("render", "first/turn-1/call-0")]


def test_an_unsafe_handler_that_loses_an_answer_is_not_run_again(fleet):
    run = fleet.run(script(call("pay", tag="a"), call("pay", tag="a"), "{results}"))
    assert len(fleet.ledger(tag="a")) == 1
    assert unknown(run) == [("pay", "turn-1/call-0")]
    run = fleet.run(script(call("look", tag="b"), "{results}"))
    assert run["output"].startswith("[internal] ConnectionResetError") and not unknown(run)


def test_a_handler_is_stopped_if_its_tool_is_idempotent(fleet):
    run_id = fleet.submit(script(call("look", tag="c", hang=True)))
    until(lambda: fleet.ledger(tag="c"))
    cancel(fleet, run_id)
    until(lambda: fleet.ledger(stopped="c"))


def test_a_misspelt_binding_is_refused_rather_than_waited_on(fleet):
    response = fleet.http.post("/jobs/claim", json={"binding": "rendr"})
    assert response.status_code == 422 and "Did you mean 'render'" in response.text
