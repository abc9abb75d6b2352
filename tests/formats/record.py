"""Records the store fixture of the current format. Run it with `scripts/record-store-fixture`.

A fixture is a JSON object:
    runs         run ids by the names that `scenario.py` gives them
    credentials  the API keys and the job token that clients hold
    ledger       the tool calls that had run
    responses    [path, status, body] for each GET request that reads the store
    files        the project's manifests, skills, policy bundle and sandbox workspaces
    commands     the Redis commands that recreate the store
"""

import json
import re
import sys
import tempfile
from pathlib import Path

from stepfleet.store.checks import FORMAT_VERSION
from tests.formats import snapshot
from tests.formats.environment import open_environment
from tests.formats.scenario import Scenario

FILE_PATTERNS = ("agents/*", "skills/*/*", "bundle.json", ".stepfleet/workspaces/*.tar")
FAR_FUTURE_MS = 4_102_444_800_000


def get_fixture_path(format_version):
    return Path(__file__).with_name(f"format-{format_version}.json")


def read_fixture(format_version):
    return json.loads(get_fixture_path(format_version).read_text())


def postpone_deadlines(client):
    """Moves the deadlines of open jobs and approvals to 2100, which no setting allows.

    This is the only edit to what the services wrote. Without it they would expire in the fixture.
    """
    indexes = {"jobs:deadlines": "deadline", "approvals:deadlines": "expires_at", "jobs:leases": ""}
    for index, hash_field in indexes.items():
        for key in client.zrange(f"stepfleet:{index}", 0, -1):
            client.zadd(f"stepfleet:{index}", {key: FAR_FUTURE_MS})
            if hash_field:
                client.hset(key, hash_field, FAR_FUTURE_MS)


def record_responses(client):
    """Reads everything that `client` can list, and returns [path, status, body] for each read."""
    responses = {}

    def record_response(path):
        status, body = responses[path] = snapshot.get_response(client, path)
        assert status == 200, (path, body)
        return body

    for run in record_response("/runs?limit=1000")["items"]:
        record_response(f"/runs/{run['id']}/input")
        record_response(f"/runs/{run['id']}/events?limit=1000")
        for step_path in record_response(f"/runs/{run['id']}/requests")["items"][-1:]:
            record_response(f"/runs/{run['id']}/requests/{step_path}")
        if run["thread_id"]:
            record_response(f"/threads/{run['thread_id']}")
    for route, id_pattern in (("jobs", r"job_[0-9a-f]{30}"), ("artifacts", r"art_[0-9a-f]+")):
        for resource_id in sorted(set(re.findall(id_pattern, json.dumps(responses)))):
            record_response(f"/{route}/{resource_id}")
    for route in ("/approvals", "/audit", "/memories", "/webhooks/deliveries", "/manifests"):
        record_response(f"{route}?limit=1000")
    filters = {
        "/runs?status": ("queued", "running", "waiting", "failed", "cancelled"),
        "/runs?agent": ("remembering",),
        "/runs?thread_id": ("talk",),
        "/approvals?status": ("pending", "denied"),
        "/audit?event_type": ("bundle_loaded", "policy_decision"),
        "/webhooks/deliveries?status": ("pending", "dead"),
    }
    for prefix, values in filters.items():
        for value in values:
            record_response(f"{prefix}={value}")
    for suffix in ("", "/versions", "/versions/1", "/versions/3", "/skills"):
        record_response(f"/manifests/published{suffix}")
    for path in ("/manifests/inactive", "/soul", "/webhooks/secret", "/whoami"):
        record_response(path)
    return [[path, *response] for path, response in responses.items()]


def record_fixture(directory):
    with open_environment(directory, resumed=False) as environment:
        fleet, scenario = environment.fleet, Scenario(environment)
        scenario.populate_store()
        with snapshot.connect_to_redis(fleet.redis) as client:
            postpone_deadlines(client)
            responses = record_responses(fleet.http)
            fleet.gateway.kill()
            keys = sorted(client.scan_iter())
            commands = [command for key in keys for command in snapshot.dump_key(client, key)]
        return {
            "runs": scenario.runs,
            "credentials": scenario.credentials,
            "ledger": [entry for entry in fleet.ledger() if entry.pop("pid") and "key" in entry],
            "responses": responses,
            "files": snapshot.dump_files(directory, FILE_PATTERNS),
            "commands": commands,
        }


def format_fixture(fixture):
    """Serializes `fixture` as JSON with one line for each item of its lists."""

    def format_value(value):
        if not isinstance(value, list):
            return json.dumps(value)
        return "[\n" + ",\n".join(json.dumps(item, separators=",:") for item in value) + "\n]"

    sections = (f'"{name}": {format_value(value)}' for name, value in fixture.items())
    return "{\n" + ",\n".join(sections) + "\n}\n"


def main():
    if (path := get_fixture_path(FORMAT_VERSION)).exists():
        sys.exit(f"{path.name} exists. Users have stores in that format, so it is never replaced.")
    with tempfile.TemporaryDirectory() as directory:
        path.write_text(format_fixture(record_fixture(Path(directory))))


if __name__ == "__main__":
    main()
