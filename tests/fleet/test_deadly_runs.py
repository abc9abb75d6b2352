"""A run that kills its worker is set aside. One that merely sees workers die is not."""

import psutil

from tests.support.model_server import call, script
from tests.support.waiting import until


def waiting_run(fleet, tag):
    return fleet.submit(script(call("lookup", tag=tag, gate="g"), "{results}"))


def test_a_run_that_kills_its_worker_is_set_aside_and_its_neighbours_finish(make_fleet):
    fleet = make_fleet(app="deadly", lease_seconds=2).start()
    honest = [waiting_run(fleet, str(n)) for n in range(3)]
    until(lambda: len(fleet.ledger(tool="lookup")) == 3)
    deadly = fleet.submit(script(call("die", how="killed"), "{results}"), thread_id="t")
    workers = fleet.workers

    def ended():
        if workers[-1].process.poll() is not None:
            workers.append(fleet.spawn("worker"))
        return fleet.get(deadly)["error"]

    assert until(ended, timeout=200)["code"] == "kills_worker"
    assert len(workers) == 3
    assert len(fleet.ledger(tool="die")) in (4, 5)
    fleet.open_gate("g")
    assert [fleet.result(run)["output"] for run in honest] == ["found 0", "found 1", "found 2"]
    until(lambda: not psutil.Process(workers[-1].pid).children(), what="the cells to exit")

    fleet.open_gate("mended")
    retry = fleet.http.post(f"/runs/{deadly}/retry", json={}).raise_for_status().json()
    assert fleet.result(retry["id"])["output"] == "mended"


def test_a_run_outlives_many_kills_that_are_not_its_doing(make_fleet):
    fleet = make_fleet(app="deadly", lease_seconds=2).start()
    run_id, worker = waiting_run(fleet, "x"), fleet.workers[0]
    for tries in range(1, 6):
        until(lambda n=tries: len(fleet.ledger()) >= n)
        worker.kill()
        worker = fleet.spawn("worker")
    until(lambda: len(fleet.ledger()) >= 6)
    fleet.open_gate("g")
    assert fleet.result(run_id)["output"] == "found x"


def test_a_suspect_that_hangs_or_crashes_costs_no_worker_and_one_can_be_cancelled(make_fleet):
    fleet = make_fleet(app="deadly", stall_seconds=8).start(workers=0)
    deadly = [fleet.submit(script(call("die", how=how))) for how in ("hang", "segfault")]
    honest = waiting_run(fleet, "x")
    for run_id in (*deadly, honest):
        fleet.redis.client.hset(f"stepfleet:t:acme:run:{run_id}", "strikes", 2)
    worker = fleet.add_worker()
    until(lambda: all(fleet.get(run)["error"] for run in deadly), timeout=200)
    assert [fleet.get(run)["error"]["code"] for run in deadly] == ["kills_worker"] * 2
    fleet.http.post(f"/runs/{honest}/cancel").raise_for_status()
    assert fleet.result(honest)["status"] == "cancelled"
    assert worker.terminate() == 0


def test_a_cell_that_hangs_as_it_imports_the_app_lets_go_of_its_runs(make_fleet):
    fleet = make_fleet(app="deadly", lease_seconds=2).start(workers=0)
    run_id = fleet.submit(script("done"))
    fleet.redis.client.hset(f"stepfleet:t:acme:run:{run_id}", "strikes", 2)
    fleet.open_gate("cells-hang")
    worker = fleet.add_worker(stall_seconds=1)
    until(lambda: "Its cell did not start" in worker.log)
    assert "deadly.py" in worker.log  # the stack says where it hung

    worker.kill()
    (fleet.folder / "cells-hang.open").unlink()
    fleet.add_worker()
    assert fleet.result(run_id)["output"] == "done"
