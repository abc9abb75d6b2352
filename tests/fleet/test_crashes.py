"""The promise, held against dying workers."""

import signal
import time
from datetime import datetime

from tests.support.fleet import manifest
from tests.support.model_server import call, script, turn
from tests.support.waiting import until

LEASE = 3


def test_a_tool_that_lasts_three_leases_runs_once(make_fleet):
    fleet = make_fleet(lease_seconds=LEASE).start(workers=2)
    slow = fleet.submit(script(call("pay", tag="slow", seconds=3 * LEASE), "{results}"))
    until(fleet.ledger)
    blocking = fleet.submit(script(call("block_the_loop", seconds=2 * LEASE), "{results}"))
    assert [fleet.result(run)["output"] for run in (slow, blocking)] == ["paid slow", "unblocked"]
    assert [entry["tool"] for entry in fleet.ledger()] == ["pay", "block_the_loop"]


def test_a_kill_repeats_only_what_is_safe_to_repeat(make_fleet):
    fleet = make_fleet(lease_seconds=LEASE).start()
    before = call("pay", tag="before")
    safe = fleet.submit(script(before, call("lookup", tag="safe", gate="g"), "{results}"))
    paying = call("pay", tag="unsafe", gate="g")
    unsafe = fleet.submit(script(paying, paying, "{results}"))
    speaking = fleet.submit(script(turn("one two", hold="h", hold_after_words=1)))
    until(lambda: len(fleet.ledger()) == 3)
    until(lambda: fleet.events(speaking)[-1]["type"] == "stream.token")
    fleet.add_worker()
    fleet.workers[0].kill()
    killed_at = time.time()
    fleet.open_gate("g")
    fleet.model.release("h")

    assert fleet.result(safe)["output"] == "paid before|found safe"
    first, second = fleet.ledger(tag="safe")
    assert first["key"] == second["key"] != fleet.ledger(tag="before")[0]["key"]
    assert len(fleet.ledger(tag="before")) == 1
    [resumed] = [event for event in fleet.events(safe) if event["type"] == "run.resumed"]
    assert datetime.fromisoformat(resumed["time"]).timestamp() - killed_at < 2 * LEASE

    run = fleet.result(unsafe)
    assert [text.split()[0] for text in run["output"].split("|")] == ["[outcome_unknown]"] * 2
    assert run["unknown_outcomes"] == [{"path": "turn-1/call-0", "tool": "pay"}]
    assert len(fleet.ledger(tag="unsafe")) == run["usage"]["tool_calls"] == 1

    assert fleet.result(speaking)["usage"]["model_calls"] == 2
    shown = ""
    for event in fleet.events(speaking):
        if event["type"] in ("stream.token", "stream.reset"):
            shown = shown + event["data"]["text"] if event["data"] else ""
    assert shown == "one two"


def submit_held_at_the_model(fleet, count):
    texts = [
        script(call("pay", tag=f"a{n}"), turn(call("pay", tag=f"b{n}"), hold="h"), "{results}")
        for n in range(count)
    ]
    run_ids = [fleet.submit(text) for text in texts]
    until(lambda: fleet.model.holding["h"] == count)
    return run_ids


def assert_each_paid_once(fleet, run_ids):
    for n, run_id in enumerate(run_ids):
        assert fleet.result(run_id)["output"] == f"paid a{n}|paid b{n}"
    tags = [entry["tag"] for entry in fleet.ledger()]
    assert len(tags) == len(set(tags)) == 2 * len(run_ids)


def test_a_frozen_worker_that_wakes_late_cannot_write(make_fleet):
    fleet = make_fleet(lease_seconds=LEASE).start(workers=2)
    run_ids = submit_held_at_the_model(fleet, 50)
    holder = fleet.ledger()[0]["pid"]
    frozen, killed = sorted(fleet.workers, key=lambda worker: worker.pid != holder)
    frozen.send(signal.SIGSTOP)
    killed.kill()
    fleet.add_worker()
    fleet.model.release("h")
    assert_each_paid_once(fleet, run_ids)
    events = [fleet.events(run_id) for run_id in run_ids]

    frozen.send(signal.SIGCONT)
    assert frozen.terminate() == 0
    assert [fleet.events(run_id) for run_id in run_ids] == events
    assert_each_paid_once(fleet, run_ids)


def test_a_stopping_worker_commits_its_steps_and_hands_its_runs_over(make_fleet):
    fleet = make_fleet(lease_seconds=600).start()
    run_ids = submit_held_at_the_model(fleet, 50)
    new, [old] = fleet.add_worker(), fleet.workers
    old.send(signal.SIGTERM)
    until(lambda: "Draining 50 runs" in old.log)
    fleet.model.release("h")
    assert old.process.wait(30) == 0
    assert_each_paid_once(fleet, run_ids)
    assert len(fleet.model.requests) == 3 * 50
    assert fleet.ledger(tag="b0")[0]["pid"] == new.pid


def test_a_stopping_worker_waits_no_longer_than_drain_seconds(make_fleet):
    fleet = make_fleet(lease_seconds=600, drain_seconds=0.2).start()
    run_id = fleet.submit(script(call("pay", tag="stuck", gate="never"), "{results}"))
    until(fleet.ledger)
    assert fleet.workers[0].terminate() == 0
    fleet.add_worker()
    assert fleet.result(run_id)["output"].startswith("[outcome_unknown]")


def test_a_wedged_worker_loses_its_runs(make_fleet):
    fleet = make_fleet(lease_seconds=1, stall_seconds=1).start()
    run_id = fleet.submit(script(call("block_the_loop", seconds=600, only_once=True), "{results}"))
    until(fleet.ledger)
    fleet.open_gate("second-attempt")
    fleet.add_worker()
    assert fleet.result(run_id)["output"] == "unblocked"


def test_cron_requeues_a_dead_workers_run_which_keeps_its_manifest(make_fleet):
    manifests = [manifest("pinned", tools=["lookup"])]
    fleet = make_fleet(lease_seconds=1, sweep_seconds=0.2, manifests=manifests).start(cron=True)
    run_id = fleet.submit(script(call("lookup", tag="a", gate="g"), "{results}"), "pinned")
    until(fleet.ledger)
    fleet.workers[0].kill()
    fleet.wait_for_status(run_id, "queued")
    # The worker's last sign of life may be younger than its last renewal.
    until(lambda: fleet.command("health", "worker").returncode == 1, what="the worker to be missed")
    (fleet.folder / "agents/pinned.json").unlink()
    fleet.open_gate("g")
    fleet.add_worker()
    assert fleet.result(run_id)["output"] == "found a"
