"""Every server that the doctor is shown here is the test's own, on loopback."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import redis

from tests.support.fleet import manifest
from tests.support.redis_server import free_port

APP = """
from stepfleet import Agent, App, Sequence
from stepfleet.tools.mcp.server import McpServer

app = App()
app.consumer("crawl")(lambda job: "")
clock = McpServer("clock", command=[{python!r}, "-m", "mcp_server_time"])
absent = McpServer("absent", "{absent}/mcp")
app.add("nested", Sequence(dict(only=Agent(model="down/m", mcp_servers=[clock, absent]))))
"""


class Provider(BaseHTTPRequestHandler):
    def do_GET(self):
        keys = {"/v1/models": "authorization", "/v1/models?limit=1000": "x-api-key"}
        known = self.headers.get(keys[self.path], "").endswith("right-key")
        self.send_response(200 if known else 401)
        self.end_headers()
        self.wfile.write(b'{"data": [{"id": "qwen3"}]}' if known else b"{}")


@pytest.fixture
def provider_url():
    with HTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def examine(typed):
    code, out, _ = typed("doctor", "--json")
    findings = {found["check"]: found for found in json.loads(out)}
    assert all(bool(found["fix"]) == (found["status"] != "ok") for found in findings.values())
    assert code == any(found["status"] == "fail" for found in findings.values())
    return {check: "{status}: {detail} {fix}".format(**f) for check, f in findings.items()}


def test_services_providers_and_mcp_servers_are_checked(typed, monkeypatch, provider_url):
    absent = f"http://127.0.0.1:{free_port()}"
    Path("examined.py").write_text(APP.format(python=sys.executable, absent=absent))
    good = {"kind": "openai-chat", "base_url": provider_url, "api_key_env": "RIGHT"}
    providers = {
        "good": good,
        "claude": good | {"kind": "anthropic"},
        "typo": good,
        "locked": good | {"api_key_env": "WRONG"},
        "keyless": good | {"api_key_env": "UNSET"},
        "down": good | {"base_url": absent},
    }
    fallbacks = ["claude/qwen3", "typo/qwen", "locked/m", "keyless/m"]
    Path("agents").mkdir()
    for each in (manifest("many", model={"fallbacks": fallbacks}), manifest("bad", tools=["no"])):
        Path(f"agents/{each['metadata']['name']}.json").write_text(json.dumps(each))
    variables = {
        "APP": "examined",
        "DEFAULT_MODEL": "good/qwen3",
        "PROVIDERS": json.dumps(providers),
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"STEPFLEET_{name}", value)
    monkeypatch.setenv("RIGHT", "right-key")
    monkeypatch.setenv("WRONG", "wrong-key")
    monkeypatch.setattr("sys.path", [*sys.path])

    found = examine(typed)
    fine = {check for check, told in found.items() if told.startswith("ok")} - {"redis memory"}
    servers = {"provider good", "provider claude", "mcp clock"}
    assert fine == {"app", "redis", "gateway", "worker", "agents", *servers}
    for check, told in {
        "cron": "Start `stepfleet cron`",
        "consumer": "the jobs of crawl wait",
        "agent bad": "stepfleet validate",
        "provider typo": "Did you mean 'qwen3'?",
        "provider locked": "Check WRONG",
        "provider keyless": "Set UNSET",
        "provider down": "providers.down.base_url",
        "mcp absent": "Check that it runs",
    }.items():
        assert told in found[check]


def test_an_unfit_redis_and_a_wrong_key_get_their_fixes(typed, monkeypatch, redis_server):
    monkeypatch.setenv("STEPFLEET_REDIS_URL", redis_server.url)
    monkeypatch.setenv("STEPFLEET_API_KEY", "wrong")
    with redis.Redis.from_url(redis_server.url) as server:
        server.config_set("appendfsync", "everysec", "maxmemory", "0")
        found = examine(typed)
        assert found["redis"].startswith("fail: Redis has `appendfsync everysec`")
        assert "Set `maxmemory`" in found["redis memory"]
        assert "refuses the API key" in found["gateway"]
        assert "Start `stepfleet worker`" in found["worker"]
        monkeypatch.setenv("STEPFLEET_REDIS_DURABILITY", "relaxed")
        assert examine(typed)["redis"].startswith("warn")
        server.config_set("maxmemory-policy", "allkeys-lru")
        assert "Fix: Set `maxmemory-policy noeviction`." in typed("doctor")[1]


def test_a_project_with_nothing_running_is_told_what_to_start(typed, monkeypatch):
    monkeypatch.setenv("STEPFLEET_REDIS_URL", f"redis://127.0.0.1:{free_port()}")
    monkeypatch.setenv("STEPFLEET_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("STEPFLEET_APP", "unloadable")
    monkeypatch.setattr("sys.path", [*sys.path])
    Path("unloadable.py").write_text("1 / 0")
    found = examine(typed)
    assert "ZeroDivisionError" in found["app"]
    assert "importlib" not in found["app"]
    assert all("Start `stepfleet dev`" in found[check] for check in ("redis", "gateway"))
    monkeypatch.setenv("STEPFLEET_WORKER_SLOTS", "many")
    assert "worker_slots" in examine(typed)["settings"]
