from datetime import datetime

from tests.support.model_server import call, script, turn
from tests.support.waiting import until


def test_a_run_from_a_stopped_worker_goes_before_those_that_have_not_begun(make_fleet):
    fleet = make_fleet(worker_slots=1).start()
    begun = fleet.submit(script(call("pay", tag="t", gate="g"), turn("done")))
    until(fleet.ledger)
    later = [fleet.submit(script("done")) for _ in range(3)]
    fleet.workers[0].process.terminate()
    until(lambda: "Draining" in fleet.workers[0].log)
    fleet.open_gate("g")
    fleet.wait_for_status(begun, "queued")
    fleet.add_worker()
    first, *rest = (datetime.fromisoformat(fleet.result(r)["ended_at"]) for r in (begun, *later))
    assert first <= min(rest)
