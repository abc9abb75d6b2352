import json
import sys

import pytest

from tests.support.fleet import Fleet, manifest
from tests.support.mcp_server import McpTestServer

TOKEN = "static-MARKER-token"
SKILL = """---
mcp_servers:
  - {name: notes, url: "%s", tools: [echo]}
---
Keep notes.
"""


@pytest.fixture(scope="module")
def open_server():
    server = McpTestServer()
    yield server
    server.stop()


@pytest.fixture(scope="module")
def locked_server():
    server = McpTestServer("old")
    server.token = TOKEN
    yield server
    server.stop()


def stored_by(fleet):
    """Every write that Redis has taken."""
    files = (path for path in (fleet.folder / "redis").rglob("*") if path.is_file())
    return b"".join(path.read_bytes() for path in files)


def publish(client, name, **spec):
    client.post(f"/manifests/{name}", json={"manifest": manifest(name, **spec)}).raise_for_status()
    return name


def agents(open_url):
    s = {"name": "s", "url": open_url}
    described = manifest("described", output_schema={"type": "object"})
    described["metadata"]["description"] = "Answers in JSON."
    return [
        described,
        manifest("careful", mcp_servers=[s], approvals=[{"id": "ask", "tools": ["s__echo"]}]),
        manifest("typo", mcp_servers=[s], approvals=[{"id": "ask", "tools": ["s__ecko"]}]),
        manifest("skilled", skills=[{"name": "notes"}], tools=["deactivate_skill"]),
        manifest("staff", auth={"inbound": {"required_scopes": ["staff"]}}),
    ]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, open_server, locked_server):
    folder = tmp_path_factory.mktemp("fleet")
    (folder / ".env").write_text(f"MCP_TOKEN={json.dumps(TOKEN)}\nZONE=America/Argentina/Salta\n")
    (folder / "skills/notes").mkdir(parents=True)
    (folder / "skills/notes/SKILL.md").write_text(SKILL % open_server.url)
    clock = f'exec {sys.executable} -m "$MODULE" --local-timezone "$ZONE$MCP_TOKEN"'
    command = {"command": ["sh", "-c", clock], "tenants": ["acme"]}
    settings = {
        "outbound": {"allow_hosts": ["127.0.0.1"]},
        "credentials": {
            "own": {"token_env": "STEPFLEET_API_KEY", "hosts": ["127.0.0.1"], "tenants": ["acme"]},
            "static": {
                "token_env": "MCP_TOKEN",
                "hosts": [f"127.0.0.1:{locked_server.port}"],
                "tenants": ["acme"],
            },
        },
        "mcp_commands": {
            "time": command | {"env": {"MODULE": "mcp_server_time"}, "secret_env": ["ZONE"]}
        },
        "parked_wait_seconds": 0.2,
    }
    manifests = agents(open_server.url)
    with Fleet(folder, app="over_mcp", manifests=manifests, **settings) as fleet:
        yield fleet.start()
