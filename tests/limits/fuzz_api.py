"""Runs schemathesis against a gateway of its own. Arguments go to `schemathesis run`.

`test_api_fuzz.py` starts it with no network but loopback. There is also no worker and no cron,
so nothing would dial a URL that was made up for a body.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stepfleet.store.checks import FORMAT_VERSION
from tests.formats.environment import open_environment
from tests.formats.record import read_fixture
from tests.support.approvals import pending


def write_config(fleet, runs):
    """Names that exist, so that requests get past the 404."""
    known = {
        "agents": (["helper", "published"], "body.agent body.model path.agent path.name"),
        "runs": (list(runs.values()), "path.run_id query.run_id"),
        "threads": (["talk"], "path.thread_id"),
        "approvals": ([pending(fleet, runs["on_approval"])[0]["id"]], "path.approval_id"),
        "jobs": ([fleet.get(runs["on_job"])["waiting_on"][0]["job_id"]], "path.job_id"),
    }
    lines = ['parameters."query.wait" = 0']
    for name, (values, places) in known.items():
        lines.append(f"dictionaries.{name}.values = {json.dumps(values)}")
        binding = f'{{dictionary = "{name}", probability = 0.7}}'
        lines += [f'parameters."{place}" = {binding}' for place in places.split()]
    (fleet.folder / "schemathesis.toml").write_text("\n".join(lines))


def cancel_new_runs(fleet, kept):
    """Otherwise a request that waits for its answer would wait for ever."""
    for run in fleet.http.get("/runs?status=queued&limit=200").json()["items"]:
        if run["id"] not in kept:
            fleet.http.post(f"/runs/{run['id']}/cancel")


def main(arguments):
    with (
        tempfile.TemporaryDirectory() as name,
        open_environment(Path(name), resumed=True) as environment,
    ):
        fleet, recording = environment.fleet, read_fixture(FORMAT_VERSION)
        environment.restore_recording(recording)
        fleet.settings["operator_tenant"] = "acme"
        runs = recording["runs"]
        write_config(fleet.start(workers=0), runs)
        command = ["schemathesis", "run", f"{fleet.url}/openapi.json"]
        command += ["--header", f"Authorization: Bearer {fleet.key}"]
        command += ["--checks", "not_a_server_error", "--continue-on-failure", "--no-color"]
        command += ["--suppress-health-check", "all", "--warnings", "off", *arguments]
        with subprocess.Popen(command, cwd=fleet.folder) as schemathesis:
            while schemathesis.poll() is None:
                cancel_new_runs(fleet, runs.values())
                time.sleep(0.1)
        # JSON-RPC and streams report their failures under a 200. The log has them all.
        if "Traceback" in fleet.gateway.log:
            print(fleet.gateway.log)
            return 1
        return schemathesis.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
