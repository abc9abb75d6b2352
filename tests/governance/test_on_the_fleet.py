import json

import pytest

from tests.governance.conftest import JUDGES, QUEUES
from tests.support.approvals import audit_rows, decide, pending
from tests.support.fleet import manifest
from tests.support.mcp_server import McpTestServer
from tests.support.model_server import call, script
from tests.support.waiting import until


def stored(fleet, text):
    """Whether any file of the fleet's has it: Redis's own, or a service's log."""
    files = [path for path in fleet.folder.rglob("*") if path.suffix in (".aof", ".log")]
    assert {path.suffix for path in files} == {".aof", ".log"}
    return any(text.encode() in path.read_bytes() for path in files)


def retry(http, run, **body):
    return http.post(f"/runs/{run['id']}/retry?wait=60", json=body)


@pytest.fixture
def mcp_server():
    server = McpTestServer()
    yield server
    server.stop()


def test_every_transport_passes_all_five_controls_under_its_own_name(fleet, mcp_server):
    everything = manifest(
        "everything",
        tools=["look"],
        queues=QUEUES[:1],
        containers=[{"name": "box", "gateway_url": f"{fleet.far}/run", "image": "i"}],
        sandboxes=[{"name": "exec", "binding": "far"}],
        browser_tools=[{"name": "page", "binding": "far"}],
        mcp_servers=[{"name": "s", "url": mcp_server.url, "tools": ["echo"]}],
        peers=[{"name": "own", "url": f"{fleet.url}/a2a/published", "auth": "own"}],
        policies=[{"id": "all", "required_scopes": ["pay"]}],
        limits={"max_tool_calls": 7},
        guardrails={"providers": ["pii"], "allow": ["s__echo.text"], "judges": JUDGES},
        approvals=[{"id": "all"}],
    )
    fleet.http.post("/manifests/everything", json={"manifest": everything}).raise_for_status()
    calls = [
        call("look", tag="x", text=" ann at example.com"),
        call("job", text="ann at example.com"),
        call("box"),
        call("exec", command="true"),
        call("page", url=fleet.far),
        call("s__echo", text="ann@example.com"),
        call("peer_own", message="Who?"),
    ]
    run_id = fleet.submit(script(calls, "{results}"), "everything")
    for approval in pending(fleet, run_id, 7):
        decide(fleet.http, approval)
    assert fleet.result(run_id)["output"].count("[REDACTED:email]") == 7
    rows = [row["data"] for row in audit_rows(fleet, run_id, "tool_call")]
    assert {row["tool"]: (row["transport"], row["status"]) for row in rows} == {
        "look": ("local", "ok"),
        "job": ("queue", "ok"),
        "box": ("container", "ok"),
        "exec": ("sandbox", "ok"),
        "page": ("browser", "ok"),
        "s__echo": ("mcp", "ok"),
        "peer_own": ("a2a", "ok"),
    }
    assert [row["policies"] for row in rows] == [["all"]] * 7
    for event_type in ("approval_decision", "judge_score", "guardrail_block", "policy_decision"):
        tools = sorted(row["data"]["tool"] for row in audit_rows(fleet, run_id, event_type))
        assert tools == sorted(each["name"] for each in calls), event_type

    run_id = fleet.submit(script(calls, call("box")), "everything")
    for approval in pending(fleet, run_id, 7):
        decide(fleet.http, approval)
    assert fleet.result(run_id)["error"]["code"] == "limit_exceeded"
    last = audit_rows(fleet, run_id, "tool_call")[-1]["data"]
    assert (last["transport"], last["status"]) == ("container", "limit_exceeded")


def test_no_match_is_stored_logged_or_sent_on(fleet):
    run = fleet.run(
        [{"role": "user", "content": "I am user@example.org"}], "guarded", thread_id="a"
    )
    assert run["output"] == "echo: I am [REDACTED:email]"
    run = fleet.run(
        script(call("look", tag="", text="tool at example.org"), "{results}"), "guarded"
    )
    assert run["output"] == "saw [REDACTED:email]"

    refused = fleet.http.post("/runs", json={"agent": "strict", "input": "refused@example.org"})
    assert (refused.status_code, refused.json()["code"]) == (422, "guardrail_blocked")
    assert not stored(fleet, "@example.org")
    assert stored(fleet, "tool at example.org")
    assert "@example.org" not in json.dumps(fleet.model.requests)


@pytest.mark.parametrize("agent", ["clumsy", "clumsy-parts"])
@pytest.mark.parametrize("where", ["step", "runner", "fail_run", "bug"])
def test_a_match_in_an_error_is_redacted_wherever_it_is_raised(fleet, agent, where):
    error = fleet.events(fleet.run(where, agent)["id"])[-1]["data"]["error"]
    assert "[REDACTED:email]" in error["message"]
    if where in ("step", "runner"):
        assert (error["code"], error["details"]) == ("refused", {"to": ["[REDACTED:email]"]})
    if where == "bug":
        assert "in stumble" in fleet.workers[0].log
    assert not stored(fleet, "lost@example.org")


def test_the_requests_of_a_run_do_not_show_a_withheld_result(fleet):
    run = fleet.run(script(call("job", text="nonsense at noon"), "{results}"), "judged")
    url = f"/runs/{run['id']}/requests"
    shown = [fleet.http.get(f"{url}/{path}").json() for path in fleet.http.get(url).json()["items"]]
    assert "nonsense@noon" not in json.dumps(shown)
    told = shown[-1]["messages"][-1]["content"]
    assert told.startswith("[judge denied]")
    assert told == run["output"]


def test_tokens_are_held_back_until_they_are_checked(fleet):
    run = fleet.run(script("Ring 415 555 0199 before noon"), "discreet")
    events = fleet.events(run["id"])
    tokens = [event["data"]["text"] for event in events if event["type"] == "stream.token"]
    assert tokens[0] == "Ring "
    assert "".join(tokens) == run["output"] == "Ring [REDACTED:phone] before noon"
    assert "555 0199" not in json.dumps(events)


def test_results_from_the_inbox_pass_guardrails_and_judges(fleet):
    calls = [call("later", text=text, gate="inbox") for text in ("bo at example.net", "nonsense")]
    run = fleet.run(script(calls, "{results}"), "judged", thread_id="inbox")
    assert run["output"].count("[queued]") == 2
    fleet.open_gate("inbox")
    until(lambda: len(audit_rows(fleet, run["id"], "queue_complete")) == 2, what="the jobs")
    run = fleet.run(None, "judged", thread_id="inbox")
    messages = fleet.http.get("/threads/inbox").json()["messages"]
    taken = sorted(m["content"].split("\n")[1] for m in messages if m["content"].startswith("[job"))
    assert [text[:16] for text in taken] == ["[REDACTED:email]", "[judge denied] l"]
    assert "bo@example.net" not in json.dumps([messages, fleet.events(run["id"])])


def test_an_endless_loop_stops_on_defaults_and_only_an_admin_raises_limits_up_to_a_ceiling(fleet):
    run = fleet.run("go", "endless")
    assert (run["error"]["code"], run["output"]) == ("limit_exceeded", "so far")
    assert run["usage"]["tool_calls"] == 200
    [row] = audit_rows(fleet, run["id"], "limit_exceeded")
    assert (row["data"]["limit"], row["data"]["max"]) == ("max_tool_calls", 200)

    with fleet.client(fleet.new_key(scopes=("runs:write", "runs:read", "runs:any"))) as user:
        assert retry(user, run, limits={"max_tool_calls": 205}).status_code == 403
        run = retry(user, run).json()
    assert (run["error"]["code"], run["usage"]["tool_calls"]) == ("limit_exceeded", 0)
    run = retry(fleet.http, run, limits={"max_tool_calls": 1000}).json()
    assert (run["usage"]["tool_calls"], "ceiling" in run["error"]["message"]) == (10, True)


def test_a_raised_cost_cap_pays_only_for_what_is_new(fleet):
    run = fleet.run("go", "capped")
    assert 0.1 <= (first := run["usage"]["cost_usd"]) <= 0.11
    run = retry(fleet.http, run, limits={"max_cost_usd": 0.2}).json()
    assert "max_cost_usd is 0.2" in run["error"]["message"]
    assert 0.2 <= round(first + run["usage"]["cost_usd"], 6) <= 0.21
