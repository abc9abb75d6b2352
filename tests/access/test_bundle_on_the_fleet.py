"""The manual's commands, and a fleet that takes what they sign."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from stepfleet.governance.live_bundle import TRUST_SECONDS
from tests.access.bundles import ASK_BEFORE_PAYING, PUBLIC_KEY, signed
from tests.support.docs import blocks
from tests.support.model_server import call, script
from tests.support.waiting import until

PAGE = "docs/policy-bundle.md"


def test_cron_loads_a_signed_bundle_and_refuses_a_changed_one(make_fleet):
    fleet = make_fleet()
    file, key_file = fleet.folder / "bundle.json", fleet.folder / "bundle.key"
    file.write_text(blocks(PAGE, "json")[0])
    environment = fleet.environment()
    environment["PATH"] = str(Path(sys.executable).parent) + os.pathsep + environment["PATH"]
    options = {"cwd": fleet.folder, "env": environment, "text": True}
    assert "payments" in subprocess.check_output(["sh", "-ec", blocks(PAGE, "sh")[0]], **options)
    assert key_file.stat().st_mode & 0o777 == 0o600
    private_key = key_file.read_text()
    assert "File exists" in fleet.command("bundle", "keygen").stderr
    assert key_file.read_text() == private_key

    public_key = (fleet.folder / "bundle.pub").read_text()
    configured = {"source": file.name, "public_key": public_key, "refresh_seconds": 0.2}
    fleet.settings["policy_bundle"] = configured
    fleet.start(cron=True)

    def audited(event_type):
        return fleet.http.get(f"/audit?event_type={event_type}").json()["items"]

    assert audited("bundle_loaded")[0]["data"] == {"version": "1", "issuer": "security team"}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 2, "policies": []}))
    until(lambda: "bad_signature" in str(audited("bundle_rejected")))
    assert "Version 1 stays in force" in fleet.cron.log
    refused = fleet.command("bundle", "verify", file.name)
    assert (refused.returncode, "signature does not fit" in refused.stderr) == (1, True)
    shown = json.loads(fleet.command("bundle", "show", "--json").stdout)
    assert (shown["bundle"]["version"], shown["refusals"]["bad_signature"] > 0) == ("1", True)

    assert fleet.command("bundle", "sign", file.name).returncode == 0
    until(lambda: len(audited("bundle_loaded")) == 2)
    assert "Version 2, from security team" in fleet.command("bundle", "show").stdout


def test_tools_wait_for_a_bundle_and_a_new_one_binds_parked_runs_and_every_worker(make_fleet):
    configured = {"source": "bundle.json", "public_key": PUBLIC_KEY, "refresh_seconds": 0.2}
    fleet = make_fleet(policy_bundle=configured, lease_seconds=3).start(workers=2, cron=True)
    file = fleet.folder / "bundle.json"
    caller = fleet.client(fleet.new_key(scopes=["runs:write"]))

    def submit(tool, wait=0):
        body = {"agent": "helper", "input": script(call(tool, tag="x"), "{results}")}
        return caller.post(f"/runs?wait={wait}", json=body).json()

    parked = submit("pay")["id"]
    assert fleet.wait_for_status(parked, "waiting")["waiting_on"][0]["type"] == "policy_bundle"
    file.write_bytes(signed(1, approvals=ASK_BEFORE_PAYING))
    [approval] = until(lambda: fleet.http.get("/approvals").json()["items"])
    assert submit("lookup", 60)["output"] == "found x"

    file.write_bytes(signed(2, policies=[{"id": "stop", "required_scopes": ["nobody"]}]))
    until(lambda: "Policy bundle 2 is in force" in fleet.cron.log)
    time.sleep(TRUST_SECONDS)  # the promise under test
    fleet.http.post(f"/approvals/{approval['id']}/decide", json={"status": "approved"})
    assert fleet.result(parked)["output"].startswith("[policy denied]")
    for worker in fleet.workers:
        worker.send(signal.SIGSTOP)
        assert submit("lookup", 60)["output"].startswith("[policy denied]")
        worker.send(signal.SIGCONT)
    assert not fleet.ledger(tool="pay")

    for worker in fleet.workers:
        worker.kill()
    del fleet.settings["policy_bundle"]
    fleet.add_worker()
    assert submit("lookup", 60)["output"].startswith("[policy denied]")
    fleet.cron.kill()
    assert "Version 2" in fleet.command("bundle", "show").stdout
    assert fleet.command("bundle", "lift").returncode == 0
    until(lambda: submit("lookup", 60)["output"] == "found x", what="the bundle to be lifted")
    assert len(fleet.http.get("/audit?event_type=bundle_lifted").json()["items"]) == 1
