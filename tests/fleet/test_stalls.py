"""Faults that pass must cost nothing once they have passed."""

import signal
import time

from tests.support.model_server import call, script
from tests.support.waiting import until


def test_live_workers_keep_their_runs_when_redis_freezes_for_longer_than_a_lease(make_fleet):
    fleet = make_fleet(lease_seconds=4).start(workers=2)
    run_ids = [
        fleet.submit(script(call("pay", tag=str(n), gate="g"), "{results}")) for n in range(6)
    ]
    until(lambda: len(fleet.ledger()) == 6)
    fleet.redis.process.send_signal(signal.SIGSTOP)
    time.sleep(5)
    fleet.redis.process.send_signal(signal.SIGCONT)
    time.sleep(3)  # several sweeps
    fleet.open_gate("g")
    assert [fleet.result(run)["output"] for run in run_ids] == [f"paid {n}" for n in range(6)]


def test_a_refused_claim_does_not_stop_a_worker_from_finding_runs(make_fleet):
    # No hint reaches the worker, so only its own sweep can find the run.
    fleet = make_fleet().start(workers=0)
    run_id = fleet.submit(script("done"))
    until(lambda: fleet.redis.client.delete("stepfleet:queue:runs"))
    fleet.redis.client.execute_command("ACL SETUSER default -zpopmin")
    fleet.add_worker()
    until(fleet.redis.client.acl_log)
    fleet.redis.client.execute_command("ACL SETUSER default +zpopmin")
    assert fleet.wait_for_status(run_id, "succeeded")["output"] == "done"
