"""Queue tools on a healthy fleet."""

import subprocess
from datetime import timedelta

import httpx
import pytest

from stepfleet.store.jobs import JobRecord
from tests.support.docs import blocks
from tests.support.fleet import Fleet, manifest
from tests.support.jobs import DISPATCHED, get_job, job_ids, queue_audit
from tests.support.model_server import call, script
from tests.support.receiver import ALLOW_LOOPBACK, Receiver
from tests.support.waiting import until

LEASE = 5
RENDER = {"name": "render", "queue_binding": "render"}
QUEUES = [
    RENDER,
    {**RENDER, "name": "vital", "fatal": True},
    {"name": "hurry", "queue_binding": "ship", "deadline_ms": 600_000},
    {"name": "later", "queue_binding": "ship", "wait": False},
]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    options = {
        "app": "queues",
        "manifests": [manifest("studio", queues=QUEUES)],
        "queues": {"render": "http"},
        "outbound": ALLOW_LOOPBACK,
        "max_body_bytes": 200_000,
        "lease_seconds": LEASE,
    }
    with Fleet(tmp_path_factory.mktemp("fleet"), **options) as fleet:
        fleet.spawn("consumer", secret_key="")
        yield fleet.start()


@pytest.fixture
def consumer(fleet):
    with fleet.client(fleet.new_key(scopes=["jobs:consume:render"])) as client:
        yield client


def claim(consumer, **terms):
    response = consumer.post("/jobs/claim?wait=60", json={"binding": "render", **terms})
    assert response.status_code == 200, response.text
    return response.json()


def answer(fleet, job, content, *, token=None, url=None, **fields):
    event = {"kind": "tool_result", "tool_call_id": job["tool_call_id"], "name": job["tool"]}
    with fleet.client("no-key") as client:
        return client.post(
            url or job["callback_url"],
            headers={"x-consumer-token": job["callback_token"] if token is None else token},
            json={"events": [{**event, "content": content, **fields}]},
        )


def refusal(response):
    return response.status_code, response.json()["code"]


def test_three_jobs_answer_out_of_order_and_one_twice(fleet, consumer):
    text = script([call("render", n=n) for n in range(3)], "{results}")
    run_id = fleet.submit(text, "studio")
    waiting_on = fleet.wait_for_status(run_id, "waiting")["waiting_on"]
    jobs = sorted((claim(consumer) for _ in range(3)), key=lambda job: job["arguments"]["n"])
    assert {each["job_id"] for each in waiting_on} == {job["job_id"] for job in jobs}

    for n in (2, 0, 2):
        assert answer(fleet, jobs[n], f"page {n}").status_code == 200
    assert refusal(answer(fleet, jobs[2], "another")) == (409, "job_finished")
    until(lambda: len(fleet.get(run_id)["waiting_on"]) == 1)
    assert len(fleet.model.requests_for(text)) == 1
    answer(fleet, jobs[1], "page 1")

    run = fleet.result(run_id)
    assert run["output"] == "page 0|page 1|page 2"
    assert (run["usage"]["model_calls"], run["usage"]["tool_calls"]) == (2, 3)
    assert len(fleet.model.requests_for(text)) == 2
    assert queue_audit(fleet, run_id) == [DISPATCHED] * 3 + [("queue_complete", "succeeded")] * 3
    assert get_job(fleet, jobs[2]["job_id"])["result"] == {"content": "page 2", "error": None}


def test_a_bad_result_is_refused_with_its_cause_and_changes_nothing(fleet, consumer):
    run_id = fleet.submit(script(call("render"), "{results}"), "studio")
    job = claim(consumer)
    job_id, token, done = job["job_id"], job["callback_token"], {"content": "bad"}
    stranger = fleet.client(fleet.new_key("rival"))
    rivals_run = stranger.post("/runs", json={"agent": "studio", "input": script(call("render"))})
    rivals_token = claim(stranger)["callback_token"]
    before = get_job(fleet, job_id)

    for wrong in ("", "x", token[:-1], token.replace("acme", "rival"), "é".encode()):
        assert refusal(answer(fleet, job, "bad", token=wrong)) == (401, "invalid_token")
    assert refusal(answer(fleet, job, "bad", token=rivals_token)) == (403, "wrong_job")
    assert refusal(answer(fleet, job, "bad", tool_call_id="other")) == (403, "wrong_job")
    assert refusal(answer(fleet, job, "x" * 200_001)) == (413, "body_too_large")
    assert refusal(answer(fleet, job, "bad", kind="message")) == (422, "invalid_request")
    finish = f"/jobs/{job_id}/finish"
    with_token = consumer.post(finish, json=done, headers={"x-consumer-token": rivals_token})
    assert refusal(with_token) == (403, "wrong_job")
    assert refusal(stranger.post(finish, json=done)) == (404, "job_not_found")
    assert refusal(stranger.get(f"/jobs/{job_id}")) == (404, "job_not_found")
    assert refusal(consumer.post("/jobs/job_0/finish", json=done)) == (404, "job_not_found")
    neighbour = fleet.client(fleet.new_key(scopes=["runs:read", "jobs:consume:crawl"]))
    assert refusal(neighbour.post(finish, json=done)) == (403, "missing_scope")
    assert refusal(neighbour.post("/jobs/claim", json={"binding": "render"}))[0] == 403
    assert refusal(neighbour.get(f"/jobs/{job_id}")) == (404, "job_not_found")
    assert refusal(neighbour.get("/audit")) == (403, "missing_scope")
    renewal = consumer.post(f"/jobs/{job_id}/renew", json={"claim": "someone-else"})
    assert refusal(renewal) == (409, "job_claimed")

    assert get_job(fleet, job_id) == before
    assert queue_audit(fleet, run_id) == [DISPATCHED]
    assert {row["run_id"] for row in stranger.get("/audit").json()["items"]} == {
        rivals_run.json()["id"]
    }
    assert consumer.post(finish, json={"content": {"pages": 2}}).status_code == 200
    assert fleet.result(run_id)["output"] == '{"pages":2}'


def test_a_result_after_the_deadline_is_refused_and_the_tool_is_not_run_again(fleet):
    hurry = call("hurry", tag="late", gate="late")
    run_id = fleet.submit(script(hurry, hurry, "{results}"), "studio")
    until(lambda: fleet.ledger(tag="late"))
    [job_id] = job_ids(fleet, run_id)
    job = JobRecord(**get_job(fleet, job_id))
    assert job.deadline - job.created_at == timedelta(minutes=10)
    fleet.redis.client.hincrby(f"stepfleet:t:acme:job:{job_id}", "deadline", -600_000)
    run = fleet.result(run_id)
    expired, refused = run["output"].split("|")
    assert expired.startswith("[expired]") and "[outcome_unknown]" in expired
    assert refused.startswith("[outcome_unknown] An earlier call")
    assert run["unknown_outcomes"] == [{"path": "turn-1/call-0", "tool": "hurry"}]
    late = fleet.http.post(f"/jobs/{job_id}/finish", json={"content": "late"})
    assert refusal(late) == (409, "job_expired")
    assert queue_audit(fleet, run_id) == [DISPATCHED, ("queue_expired", "expired")]


def test_a_repeated_claim_gets_the_same_job_and_a_fatal_error_ends_the_run(fleet, consumer):
    run_id = fleet.submit(script([call("vital"), call("render")], "unreached"), "studio")
    vital, other = job_ids(fleet, run_id, 2)
    first, again = (claim(consumer, claim="my-own-claim") for _ in range(2))
    assert first == again
    jobs = {job["tool"]: job for job in (first, claim(consumer))}
    assert consumer.post("/jobs/claim", json={"binding": "render"}).status_code == 204
    answer(fleet, jobs["vital"], "out of ink", is_error=True)

    run = fleet.result(run_id)
    assert run["error"]["message"] == "vital: [provider_error] out of ink"
    assert [get_job(fleet, job)["status"] for job in (vital, other)] == ["failed", "cancelled"]
    assert run["unknown_outcomes"] == [{"path": "turn-1/call-1", "tool": "render"}]
    assert refusal(answer(fleet, jobs["render"], "too late")) == (409, "job_cancelled")


def test_no_job_goes_to_a_client_that_has_stopped_waiting(fleet, consumer):
    with pytest.raises(httpx.ReadTimeout):
        consumer.post("/jobs/claim?wait=60", json={"binding": "render"}, timeout=0.3)
    run_id = fleet.submit(script(call("render"), "{results}"), "studio")
    fleet.wait_for_status(run_id, "waiting")
    assert get_job(fleet, job_ids(fleet, run_id)[0])["status"] == "queued"
    answer(fleet, claim(consumer), "done")
    assert fleet.result(run_id)["output"] == "done"


def test_whatever_a_handler_does_the_model_is_told_and_the_consumer_lives_on(fleet):
    tags = ["raises", "exits", "refuses", "miscodes", "huge", "fine"]
    calls = [*(call("ship", tag=tag) for tag in tags), call("crawl", tag=7)]
    assert fleet.run(script(calls, "{results}"))["output"].split("|") == [
        "[internal] KeyError: 'no such parcel'",
        "[internal] SystemExit: 3",
        "[rate_limited] Slow down.",
        "[provider_error] Not found: No such parcel.",
        "[internal] The tool ran, but its result was refused: "
        "The body is over 200000 bytes (max_body_bytes).",
        "shipped fine",
        '[invalid_arguments] tag: 7 is not of type "string".',
    ]


def test_a_full_binding_takes_no_more_and_holds_up_no_other(fleet):
    run_id = fleet.submit(script([call("ship", tag="full", gate="full")] * 4, "{results}"))
    until(lambda: len(fleet.ledger(tag="full")) == 2)
    # It blocks the handlers' loop for longer than a lease, which must cost no job its claim.
    other = fleet.run(script(call("crawl", tag="free", block=LEASE + 1.5), "{results}"))
    assert other["output"] == '{"crawled":"free"}'
    statuses = sorted(get_job(fleet, job_id)["status"] for job_id in job_ids(fleet, run_id, 4))
    assert statuses == ["queued", "queued", "running", "running"]
    fleet.open_gate("full")
    assert fleet.result(run_id)["output"] == "|".join(["shipped full"] * 4)
    assert len(fleet.ledger(tag="full")) == 4 and len(fleet.ledger(tag="free")) == 1


def test_the_manuals_curl_consumer_serves_a_job(fleet):
    [consumer] = blocks("docs/queue-tools.md", "sh")
    env = fleet.environment(api_key=fleet.new_key(scopes=["jobs:consume:render"]))
    with subprocess.Popen(["sh", "-ec", consumer], env=env) as curl:
        run = fleet.run(script(call("render", page='"a" \\n b'), "{results}"), "studio")
    assert (curl.returncode, run["output"]) == (0, 'Rendered "a" \\n b')


def test_a_cancel_closes_the_jobs_and_leaves_the_thread_valid(fleet):
    calls = [call("crawl", tag="stop", gate="never"), call("ship", tag="stop", gate="never")]
    run_id = fleet.submit(script(calls, "unreached"), thread_id="cancelled")
    until(lambda: len(fleet.ledger(tag="stop")) == 2)
    fleet.wait_for_status(run_id, "waiting")
    fleet.http.post(f"/runs/{run_id}/cancel").raise_for_status()

    assert fleet.result(run_id)["unknown_outcomes"] == [{"path": "turn-1/call-1", "tool": "ship"}]
    assert queue_audit(fleet, run_id) == [DISPATCHED] * 2 + [("queue_expired", "cancelled")] * 2
    until(lambda: fleet.ledger(stopped="stop"))
    assert fleet.run("after a cancel", thread_id="cancelled")["status"] == "succeeded"
    [request] = fleet.model.requests_for("after a cancel")
    codes = [m["content"].split()[0] for m in request["messages"] if m["role"] == "tool"]
    assert codes == ["[cancelled]", "[outcome_unknown]"]


def test_without_waiting_the_result_reaches_the_webhook_and_the_next_turn(fleet):
    with Receiver() as receiver:
        webhook = {"url": receiver.url, "events": ["job.completed"]}
        text = script(call("later", tag="box", gate="later"), "{results}")
        run = fleet.run(text, "studio", webhook=webhook)
        [job_id] = job_ids(fleet, run["id"])
        assert run["status"] == "succeeded" and run["output"].startswith(f"[queued] Job {job_id}")
        fleet.open_gate("later")
        [delivery] = receiver.wait_for()

    told, job = delivery.json["data"], get_job(fleet, job_id)
    assert told == {name: job[name] for name in told}
    assert (told["result"]["content"], told["thread_id"]) == ("shipped box", run["thread_id"])
    follow = {"agent": "helper", "thread_id": run["thread_id"]}
    output = fleet.http.post("/runs?wait=60", json=follow).json()["output"]
    assert output.startswith("echo: [job result]") and output.endswith("shipped box")
    roles = [message["role"] for message in fleet.model.requests_for(text)[-1]["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]

    fleet.http.delete(f"/threads/{run['thread_id']}").raise_for_status()
    assert fleet.http.get(f"/jobs/{job_id}").status_code == 404
    assert fleet.with_store(lambda store: store.execute("KEYS", f"*{run['id']}:*")) == []
