"""The promise, held against dying consumers and a forgetful broker."""

import signal
import time

import redis

from tests.support.jobs import DISPATCHED, get_job, job_ids, queue_audit
from tests.support.model_server import call, script
from tests.support.waiting import until

LEASE = 4
OPTIONS = {"app": "queues", "lease_seconds": LEASE, "sweep_seconds": 0.2}
COMPLETED = ("queue_complete", "succeeded")


def queue(binding):
    return f"stepfleet:queue:jobs:{binding}"


def test_a_killed_consumers_job_runs_again_only_if_that_is_safe(make_fleet):
    fleet = make_fleet(**OPTIONS)
    doomed = fleet.spawn("consumer")
    fleet.start(cron=True)
    safe = fleet.submit(script(call("crawl", tag="safe", gate="g"), "{results}"))
    shipping = call("ship", tag="unsafe", gate="g")
    unsafe = fleet.submit(script(shipping, shipping, "{results}"))
    until(lambda: len(fleet.ledger()) == 2)
    doomed.kill()
    fleet.open_gate("g")
    consumer = fleet.spawn("consumer")

    assert fleet.result(safe)["output"] == '{"crawled":"safe"}'
    first, second = fleet.ledger(tag="safe")
    assert (first["key"], first["attempt"], second["attempt"]) == (second["key"], 1, 2)
    assert queue_audit(fleet, safe) == [DISPATCHED, COMPLETED]
    run = fleet.result(unsafe)
    assert [text.split()[0] for text in run["output"].split("|")] == ["[outcome_unknown]"] * 2
    assert run["unknown_outcomes"] == [{"path": "turn-1/call-0", "tool": "ship"}]
    assert len(fleet.ledger(tag="unsafe")) == 1
    assert queue_audit(fleet, unsafe) == [DISPATCHED, ("queue_expired", "lost")]

    # With no gateway nobody can renew, so that time does not count. Nor does a drain lose the job.
    patient = fleet.submit(script(call("ship", tag="patient", gate="p"), "{results}"))
    until(lambda: fleet.ledger(tag="patient"))
    fleet.gateway.kill()
    consumer.send(signal.SIGTERM)
    time.sleep(1.5 * LEASE)
    fleet.open_gate("p")
    fleet.spawn("gateway", "--port", str(fleet.port)).wait_until_ready()
    assert fleet.result(patient)["output"] == "shipped patient"
    assert consumer.process.wait(60) == 0


def test_with_no_consumer_a_job_expires_and_lost_or_doubled_messages_do_no_harm(make_fleet):
    fleet = make_fleet(**OPTIONS).start(cron=True)
    broker = redis.Redis.from_url(fleet.redis.url)
    run = fleet.run(script(call("hurry", tag="never"), "{results}"))
    assert run["output"].startswith("[expired]") and "no consumer" in run["output"]
    assert run["unknown_outcomes"] == []
    assert queue_audit(fleet, run["id"]) == [DISPATCHED, ("queue_expired", "expired")]
    until(lambda: not broker.exists(queue("ship")), what="the stale message to go")

    lost = fleet.submit(script(call("crawl", tag="lost"), "{results}"))
    doubled = fleet.submit(script(call("ship", tag="doubled"), "{results}"))
    until(lambda: broker.llen(queue("crawl")) and broker.llen(queue("ship")))
    assert broker.delete(queue("crawl"))
    until(lambda: broker.llen(queue("crawl")), what="the lost message to be sent again")
    [message] = broker.lrange(queue("ship"), 0, -1)  # a backlog is not sent again
    broker.lpush(queue("ship"), message, "not a message", message)
    assert get_job(fleet, job_ids(fleet, lost)[0])["status"] == "queued"
    fleet.spawn("consumer")

    for run_id in (lost, doubled):
        assert fleet.result(run_id)["status"] == "succeeded"
        assert queue_audit(fleet, run_id) == [DISPATCHED, COMPLETED]
    fleet.redis.kill()
    fleet.redis.start()
    until(lambda: fleet.http.get("/ready").is_success)
    assert fleet.run(script(call("ship", tag="after"), "{results}"))["output"] == "shipped after"
    assert sorted(entry["tag"] for entry in fleet.ledger()) == ["after", "doubled", "lost"]
