"""Who holds a worker's slots."""

from datetime import datetime

import pytest

from stepfleet.engine.execution import CANCEL
from stepfleet.store import runs
from tests.support.fleet import Fleet
from tests.support.model_server import call, script, turn
from tests.support.waiting import until


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    options = {"worker_slots": 1, "slice_seconds": 0.2, "lease_seconds": 600}
    with Fleet(tmp_path_factory.mktemp("fleet"), **options) as fleet:
        yield fleet.start()


def send(fleet, run_id, name, value=None):
    assert fleet.with_store(lambda store: runs.signal(store, "acme", run_id, name, value))


def test_a_parked_run_frees_its_slot_and_wakes_on_its_signals(fleet):
    run_id = fleet.submit("a b", "waits")
    parked = fleet.wait_for_status(run_id, "waiting")
    assert parked["waiting_on"] == [{"type": "test", "path": "a"}, {"type": "test", "path": "b"}]
    assert fleet.run("meanwhile")["status"] == "succeeded"
    send(fleet, run_id, "b", 2)
    send(fleet, run_id, "a", 1)
    run = fleet.result(run_id)
    assert (run["output"], run["waiting_on"]) == ([1, 2], [])


def test_a_timer_wakes_a_parked_run(fleet):
    run_id = fleet.submit("5", "sleeps")  # it parks only if over two seconds are left by then
    assert fleet.result(run_id)["output"] == "awake"
    assert "run.waiting" in [event["type"] for event in fleet.events(run_id)]


def test_a_live_run_takes_a_signal_in_the_middle_of_a_step(fleet):
    run_id = fleet.submit(script(turn("one two", hold="never", hold_after_words=1)))
    until(lambda: fleet.events(run_id)[-1]["type"] == "stream.token")
    send(fleet, run_id, CANCEL)
    run = fleet.result(run_id)
    assert (run["status"], run["output"]) == ("cancelled", "one ")


def test_a_long_run_gives_way_when_another_waits(fleet):
    turns = [turn(call("calculator", expression="1"), delay=0.1, hold="another waits")] * 25
    long = fleet.submit(script(*turns, "done"))
    fleet.wait_for_status(long, "running")
    quick = fleet.submit("quick")
    fleet.model.release("another waits")
    short, finished = fleet.result(quick), fleet.result(long)
    assert datetime.fromisoformat(short["ended_at"]) < datetime.fromisoformat(finished["ended_at"])
    assert finished["usage"]["model_calls"] == 26


def test_one_worker_holds_a_thousand_runs_and_keeps_some_slots_from_batch_runs(make_fleet):
    fleet = make_fleet(slice_seconds=600).start()
    text = script(turn("done", hold="all"))
    for _ in range(905):
        fleet.submit(text, priority="batch")
    until(lambda: fleet.model.holding["all"] == 900)
    for _ in range(105):
        fleet.submit(text)
    until(lambda: fleet.model.holding["all"] == 1000)

    def listed(status):
        return fleet.http.get("/runs", params={"status": status, "limit": 1000}).json()["items"]

    assert (
        sorted(run["priority"] for run in listed("queued")) == ["batch"] * 5 + ["interactive"] * 5
    )
    fleet.model.release("all")
    until(lambda: not listed("queued") and not listed("running"))
    assert not listed("failed")
    assert len(fleet.model.requests) == 1010
