"""Manifests that use MCP servers."""

import json
import subprocess
import sys

import pytest

from tests.mcp.conftest import TOKEN, publish, stored_by
from tests.support.fleet import manifest
from tests.support.mcp_server import PICTURES
from tests.support.model_server import call, script
from tests.support.receiver import Receiver

CLOCK = {"name": "time", "transport": "stdio", "required": True}


def offered(request):
    return {tool["function"]["name"]: tool["function"] for tool in request.get("tools", ())}


def test_the_operators_command_gets_only_the_variables_that_it_is_given(fleet):
    publish(fleet.http, "clock", mcp_servers=[CLOCK])
    noon = {"source_timezone": "UTC", "time": "03:00", "target_timezone": "Asia/Tokyo"}
    text = script(call("time__convert_time", **noon), "{results}")
    assert "T12:00:00+09:00" in fleet.run(text, "clock")["output"]
    # The server puts its zone into a schema, and would not have started with the token in it.
    schema = json.dumps(offered(fleet.model.requests_for(text)[0])["time__get_current_time"])
    assert "[credential]" in schema and "Salta" not in schema


def test_a_required_server_must_have_the_listed_tools(fleet):
    publish(fleet.http, "alarm", mcp_servers=[CLOCK | {"tools": ["set_alarm"]}])
    error = fleet.run("hi", "alarm")["error"]
    assert error["code"] == "mcp_unavailable" and "no usable tool 'set_alarm'" in error["message"]


def test_a_credential_reaches_the_server_and_nothing_else(fleet, locked_server):
    server = {"name": "s", "url": locked_server.url, "auth": "static"}
    publish(fleet.http, "locked", mcp_servers=[server])
    text = script(call("s__whoami"), "{results}")
    with Receiver() as receiver:
        run = fleet.run(text, "locked", webhook={"url": receiver.url})
        deliveries = [each.body for each in receiver.wait_for()]
    assert run["output"] == "you sent Bearer [credential]"

    stored = stored_by(fleet)
    assert b"you sent Bearer" in stored
    shown = [fleet.events(run["id"]), deliveries, fleet.http.get("/audit").text]
    logs = [service.log for service in fleet.services]
    assert TOKEN not in str([stored, shown, logs, fleet.model.requests])


def test_a_run_keeps_the_tools_that_it_found_when_another_worker_takes_it(fleet, open_server):
    text = script(call("s__echo", text="approved"), "{results}")
    run_id = fleet.submit(text, "careful")
    fleet.wait_for_status(run_id, "waiting")
    fleet.workers.pop().kill()
    fleet.workers.append(fleet.add_worker())
    listings, open_server.tools["later"] = open_server.listings, {"type": "object"}

    [approval] = fleet.http.get(f"/approvals?run_id={run_id}").json()["items"]
    fleet.http.post(f"/approvals/{approval['id']}/decide", json={"status": "approved"})
    assert fleet.result(run_id)["output"] == "approved"
    first, second = map(offered, fleet.model.requests_for(text))
    assert first == second and open_server.listings == listings


def test_a_rule_for_a_tool_that_the_server_lacks_stops_the_run(fleet):
    error = fleet.run("hi", "typo")["error"]
    assert error["code"] == "invalid_manifest" and "Did you mean 's__echo'?" in error["message"]


def test_a_skills_server_comes_and_goes_with_the_skill(fleet):
    text = script(
        call("notes__echo", text="a"), call("deactivate_skill", name="notes"), "{results}"
    )
    assert fleet.run(text, "skilled")["output"].startswith("a|")
    had = ["notes__echo" in offered(request) for request in fleet.model.requests_for(text)]
    assert had == [True, True, False]


def test_files_and_long_results_become_artifacts(fleet, open_server):
    lines = fleet.run(script(call("s__kinds"), "{results}"), "careful")["output"].splitlines()
    paths = [line.rpartition(" ")[2].rstrip(".]") for line in lines[1:3]]
    assert tuple(fleet.http.get(path).content for path in paths) == PICTURES

    server = {"name": "s", "url": open_server.url}
    hasty = server | {"name": "h", "timeout_ms": 200, "idempotent_tools": ["hang"]}
    artifacts = {"enabled": True, "threshold_chars": 300, "preview_chars": 3}
    publish(fleet.http, "tuned", mcp_servers=[server, hasty], artifacts=artifacts)
    text = script([call("s__echo", text="y" * 301), call("h__hang")], "{results}")
    long, late = fleet.run(text, "tuned")["output"].split("|")
    assert long.endswith("]\nyyy") and late.startswith("[timeout]")


PUBLIC = {"name": "s", "url": "https://mcp.example/mcp"}
ASK = {"approvals": [{"id": "ask", "tools": ["s__other"]}]}


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"mcp_servers": [{"name": "s", "url": "http://10.0.0.1/mcp"}]}, "mcp_servers[0].url"),
        ({"mcp_servers": [{"name": "s"}]}, "give a url"),
        ({"mcp_servers": [{"name": "time", "transport": "stdio"}]}, "no command 'time'"),
        ({"mcp_servers": [PUBLIC | {"auth": "static"}]}, "no credential 'static'"),
        ({"mcp_servers": [PUBLIC, PUBLIC]}, "two servers named"),
        ({"mcp_servers": [PUBLIC | {"tools": ["echo"]}], **ASK}, "matches no tool"),
        ({"mcp_servers": [PUBLIC], "pattern": "router", "sub_agents": ["helper"]}, "no tools"),
        ({"mcp_servers": [PUBLIC], "pattern": "self_consistency"}, "mcp_servers: has no effect"),
        ({"skills": [{"name": "notes"}], "pattern": "router", "sub_agents": ["helper"]}, "none"),
        ({"mcp": {"expose": ["pay"]}}, "mcp.expose[0]"),
    ],
)
def test_another_tenants_wrong_manifest_is_refused(fleet, spec, said):
    with fleet.client(fleet.new_key("other")) as other:
        response = other.post("/manifests/wrong", json={"manifest": manifest("wrong", **spec)})
    assert response.status_code == 422 and said in response.text, response.text


def test_services_start_without_the_sdk():
    services = "stepfleet_gateway.main, stepfleet_workers.main, stepfleet.manifests.build"
    check = f"import sys, {services}; assert not {{'mcp', 'httpx2'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
