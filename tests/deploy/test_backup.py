"""Runs the backup and the restore of docs/deployment.md."""

import os
import shutil
import subprocess

from tests.support.approvals import decide, pending
from tests.support.docs import blocks
from tests.support.fleet import manifest
from tests.support.model_server import call, script

CAREFUL = manifest("careful", tools=["pay"], approvals=[{"id": "ask", "tools": ["pay"]}])


def test_a_restore_goes_back_to_the_backup_and_a_cancelled_run_repeats_nothing(make_fleet):
    back_up, restore = blocks("docs/deployment.md", "sh")
    fleet = make_fleet(manifests=[CAREFUL]).start()
    env = os.environ | {"REDIS_PORT": str(fleet.redis.port), "REDIS_DIR": str(fleet.redis.folder)}

    def sh(commands):
        subprocess.run(["sh", "-ec", commands], cwd=fleet.folder, env=env, check=True)

    ended = fleet.run(script("Done."))
    events = fleet.events(ended["id"])
    parked = {
        tag: fleet.submit(script(call("pay", tag=tag), "{results}"), "careful")
        for tag in ("resumed", "cancelled")
    }
    approvals = {tag: pending(fleet, run_id)[0] for tag, run_id in parked.items()}
    sh(back_up)
    for tag, run_id in parked.items():
        decide(fleet.http, approvals[tag]).raise_for_status()
        fleet.result(run_id)
    later = fleet.run(script("Too late."))

    for process in (*fleet.services, fleet.redis):
        process.kill()
    shutil.rmtree(fleet.redis.folder)
    sh(restore)
    fleet.redis.start()
    fleet.spawn("gateway", "--port", str(fleet.port)).wait_until_ready()

    assert (fleet.get(ended["id"]), fleet.events(ended["id"])) == (ended, events)
    assert fleet.http.get(f"/runs/{later['id']}").status_code == 404
    fleet.http.post(f"/runs/{parked['cancelled']}/cancel").raise_for_status()
    fleet.add_worker()
    decide(fleet.http, approvals["resumed"]).raise_for_status()
    assert fleet.result(parked["resumed"])["output"] == "paid resumed"
    assert fleet.result(parked["cancelled"])["status"] == "cancelled"
    first, again = fleet.ledger(tag="resumed")
    assert first["key"] == again["key"]
    assert len(fleet.ledger(tag="cancelled")) == 1
