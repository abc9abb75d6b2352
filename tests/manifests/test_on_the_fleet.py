"""Publishing, pinning, skills and threads, through real gateways."""

import json
from datetime import datetime

import pytest

from tests.support.fleet import Fleet, manifest
from tests.support.model_server import call, script

SWITCHES = ["list_skills", "activate_skill", "deactivate_skill"]
SKILLS = [{"name": "refunds"}, {"name": "tone"}]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    for name, text in {"refunds": "---\ntools: [refund]\n---\nREFUNDS", "tone": "TONE"}.items():
        (folder / "skills" / name).mkdir(parents=True)
        (folder / "skills" / name / "SKILL.md").write_text(text)
    bundled = [
        manifest("shop", system_prompt={"inline": "bundled"}),
        manifest("broken", tools=["nothing"]),
        manifest("skilled", tools=SWITCHES, skills=SKILLS),
        manifest("forgetful", memory={"checkpointer": "none"}),
        manifest("planner", pattern="deep"),
    ]
    queues = {"manual": "http"}
    with Fleet(folder, app="declared", manifests=bundled, queues=queues) as fleet:
        yield fleet.start()


def publish(http, name, query="", **spec):
    response = http.post(f"/manifests/{name}{query}", json={"manifest": manifest(name, **spec)})
    assert response.status_code == 201, response.text
    return response.json()


def requests_of(fleet, agent, *turns, http=None, **fields):
    text = script(*turns, "done")
    body = {"agent": agent, "input": text, **fields}
    run = (http or fleet.http).post("/runs?wait=60", json=body).json()
    assert run["status"] == "succeeded", run
    return fleet.model.requests_for(text)


def prompt(request):
    return "".join(m["content"] for m in request["messages"] if m["role"] == "system")


def tools(request):
    return {tool["function"]["name"] for tool in request.get("tools", ())}


def test_a_change_shows_on_the_next_run_on_every_gateway_and_for_no_other_tenant(fleet):
    second, other = fleet.add_gateway(), fleet.client(fleet.new_key("globex"))

    def served():
        clients = fleet.http, second, other
        return [prompt(requests_of(fleet, "shop", http=http)[0]) for http in clients]

    assert served() == ["bundled"] * 3
    for text in ("one", "two"):
        publish(fleet.http, "shop", system_prompt={"inline": text})
        assert served() == [text, text, "bundled"]
    assert not publish(second, "shop", "?activate=false", system_prompt={"inline": "3"})["active"]
    assert served() == ["two", "two", "bundled"]
    second.post("/manifests/shop/activate", json={"version": 1}).raise_for_status()
    assert served() == ["one", "one", "bundled"]

    page = fleet.http.get("/manifests/shop/versions?limit=2").json()
    rest = fleet.http.get(f"/manifests/shop/versions?cursor={page['next']}").json()
    listed = [(item["version"], item["active"]) for item in page["items"] + rest["items"]]
    assert (listed, rest["next"]) == ([(3, False), (2, False), (1, True)], None)
    assert second.post("/manifests/shop/activate", json={"version": 9}).status_code == 404
    assert other.get("/manifests/shop").status_code == 404
    assert other.delete("/manifests/shop").status_code == 404
    assert fleet.http.delete("/manifests/shop").status_code == 204
    assert served() == ["bundled"] * 3
    rows = [r for r in fleet.http.get("/audit").json()["items"] if r["agent"] == "shop"]
    changes = [row["event_type"].removeprefix("manifest_") for row in reversed(rows)]
    assert [c for c in changes if c != "tool_call"] == [*["publish"] * 3, "activate", "delete"]


def test_a_submission_asks_redis_about_manifests_only_after_a_change(fleet):
    def scans():
        stats = fleet.with_store(lambda store: store.execute("INFO", "commandstats"))
        return stats.decode().partition("cmdstat_hgetall:calls=")[2].partition(",")[0]

    publish(fleet.http, "steady")
    fleet.run("hello", "steady")
    before = scans()
    fleet.run("hello", "steady")
    assert scans() == before
    publish(fleet.http, "steady")
    assert fleet.run("hello", "steady")["agent_version"] == "2"
    assert scans() != before


def test_a_parked_run_finishes_on_the_tree_that_it_began_with(fleet):
    queue = [{"name": "ask", "queue_binding": "manual", "deadline_ms": 60_000}]
    fleet.http.put("/soul", json={"soul": "SOUL-1"}).raise_for_status()
    first = {"system_prompt": {"soul": True, "inline": "v1"}, "skills": SKILLS, "queues": queue}
    publish(fleet.http, "child", **first)
    publish(fleet.http, "parent", pattern="relay", sub_agents=["child"])
    text = script(call("ask"), call("refund", tag="x"), "{results}")
    run_id = fleet.submit(text, "parent")
    fleet.wait_for_status(run_id, "waiting")

    publish(fleet.http, "child", system_prompt={"soul": True, "inline": "v2"})
    publish(fleet.http, "parent", pattern="relay", sub_agents=["child"])
    fleet.http.put("/soul", json={"soul": "SOUL-2"})
    skill = fleet.folder / "skills/refunds/SKILL.md"
    skill.write_text(skill.read_text() + " edited")
    fleet.workers[0].kill()  # so that no cached build can serve
    fleet.workers[0] = fleet.add_worker()
    job = fleet.http.post("/jobs/claim?wait=60", json={"binding": "manual"}).json()
    result = {"kind": "tool_result", "tool_call_id": job["tool_call_id"], "name": "ask"}
    token, events = {"x-consumer-token": job["callback_token"]}, [{**result, "content": "yes"}]
    fleet.http.post(job["callback_url"], headers=token, json={"events": events}).raise_for_status()

    run = fleet.result(run_id)
    assert (run["output"], run["agent_version"]) == ("yes|refunded x", "1")
    skills = "## Active Skills\n\n## Skill: refunds\n\nREFUNDS\n\n## Skill: tone\n\nTONE"
    assert prompt(fleet.model.requests_for(text)[-1]) == f"SOUL-1\n\n---\n\nv1\n\n---\n{skills}"
    [later] = requests_of(fleet, "parent")
    assert (prompt(later), tools(later)) == ("SOUL-2\n\n---\n\nv2", set())


def test_a_skill_is_switched_from_the_next_turn_and_for_one_thread(fleet):
    off, use = call("deactivate_skill", name="refunds"), call("refund", tag="x")
    before, after, last = requests_of(fleet, "skilled", off, use, thread_id="t1")
    assert "REFUNDS" in prompt(before) and "refund" in tools(before)
    assert "REFUNDS" not in prompt(after) and tools(after) == set(SWITCHES)
    assert "There is no tool 'refund'" in last["messages"][-1]["content"]
    assert "refund" in tools(requests_of(fleet, "skilled", thread_id="t2")[0])

    on = call("activate_skill", name="refunds")
    first, listed, last = requests_of(fleet, "skilled", call("list_skills"), on, thread_id="t1")
    assert [s["active"] for s in json.loads(listed["messages"][-1]["content"])] == [False, True]
    assert "refund" not in tools(first) and "refund" in tools(last)
    fleet.http.delete("/threads/t1").raise_for_status()
    assert not fleet.with_store(lambda store: store.execute("KEYS", "*notes*t1"))


def test_the_overlay_only_narrows_and_the_model_cannot_undo_it(fleet):
    http = fleet.client(fleet.new_key("narrow"))
    assert http.put("/manifests/skilled/skills", json={"skills": ["other"]}).status_code == 422
    for skills, kept in ((["tone"], ["TONE"]), ([], []), (None, ["REFUNDS", "TONE"])):
        http.put("/manifests/skilled/skills", json={"skills": skills}).raise_for_status()
        assert http.get("/manifests/skilled/skills").json() == {"skills": skills}
        last = requests_of(fleet, "skilled", call("activate_skill", name="refunds"), http=http)[-1]
        assert [text for text in ("REFUNDS", "TONE") if text in prompt(last)] == kept
        assert ("refund" in tools(last)) == (skills is None)


def test_a_plan_lasts_as_long_as_its_thread(fleet):
    made = requests_of(fleet, "planner", call("plan_create", title="T", steps=["s"]), thread_id="p")
    ours = {"plan_id": json.loads(made[-1]["messages"][-1]["content"])["plan_id"]}
    turns = (
        call("plan_update_step", **ours, step_id="1", status="completed"),
        call("plan_get", **ours),
    )
    for thread, shown in (("p", '"status":"completed"'), ("q", "There is no plan")):
        last = requests_of(fleet, "planner", *turns, thread_id=thread)[-1]
        assert shown in last["messages"][-1]["content"]
    assert len(fleet.http.get("/audit?event_type=plan_step").json()["items"]) == 1


def test_the_thread_goes_with_the_routers_choice(fleet):
    publish(fleet.http, "desk", pattern="router", sub_agents=["shop"])
    for text in ("earlier", "later"):
        fleet.run(text, "desk", thread_id="routed")
    for request in fleet.model.requests_for("later"):
        said = [m["content"] for m in request["messages"] if m["role"] != "system"]
        assert said[:3] == ["earlier", "echo: earlier", "later"]
    assert prompt(request) == "bundled"


def test_an_agent_with_no_checkpointer_keeps_no_thread(fleet):
    for _ in range(2):
        [request] = requests_of(fleet, "forgetful", thread_id="unkept")
        assert len(request["messages"]) == 1
    assert fleet.http.get("/threads/unkept").status_code == 404
    body = {"manifest": "forgetful", "messages": [{"role": "user", "content": "hi"}]}
    answer = fleet.http.post("/chat", json=body).json()
    assert (answer["final"]["content"], answer["thread_id"]) == ("echo: hi", None)


def test_an_approval_rule_decides_who_is_asked_what_and_for_how_long(fleet):
    rule = {"id": "r", "description": "Large", "tools": ["refund"], "when": "tag == 'big'"}
    rule |= {"required_scopes": ["finance"], "ttl_seconds": 600}
    publish(fleet.http, "gated", tools=["refund"], approvals=[rule])
    assert fleet.run(script(call("refund", tag="small"), "done"), "gated")["output"] == "done"
    fleet.wait_for_status(fleet.submit(script(call("refund", tag="big")), "gated"), "waiting")
    [asked] = fleet.http.get("/approvals?status=pending").json()["items"]
    assert "Large" in json.dumps(asked) and asked["required_scopes"] == ["finance"]
    made, ends = (datetime.fromisoformat(asked[key]) for key in ("created_at", "expires_at"))
    assert (ends - made).total_seconds() == pytest.approx(600, abs=30)


def test_callers_see_the_agents_that_they_can_run(fleet):
    http = fleet.client(fleet.new_key("lister"))
    described = manifest("own")
    described["metadata"] |= {"description": "Ours.", "tags": ["x"], "version": "1.10"}
    http.post("/manifests/own", json={"manifest": described}).raise_for_status()
    agents = {item.pop("name"): item for item in http.get("/agents").json()["items"]}
    assert list(agents) == ["forgetful", "own", "planner", "shop", "skilled"]
    about = {"pattern": "react", "description": "Ours.", "tags": ["x"], "version": "1.10"}
    assert agents["own"] == {"source": "tenant", **about}
    assert "agents/broken.json:1: spec.tools[0]" in fleet.gateway.log
    runner = fleet.client(fleet.new_key("lister", ["runs:write"]))
    assert runner.get("/agents?limit=2&cursor=own").json()["next"] == "shop"
    assert runner.get("/manifests").status_code == runner.put("/soul").status_code == 403


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ({"manifest": manifest("x", tools=["lokup"])}, "Did you mean 'lookup'"),
        ({"manifest": manifest("y")}, "metadata.name: must be 'x'"),
        ({"manifest": manifest("x", pattern="router", sub_agents=["x"])}, "cycle: x → x"),
        ({"manifest": "kind: Agent\nkind: Agent"}, "x:2: kind: this key is also on line 1"),
        ('{"manifest": {"kind": "Agent", "kind": "Agent"}}', "this key is also on"),
        ({"manifests": {}}, "Did you mean 'manifest'"),
    ],
)
def test_a_wrong_manifest_is_not_published(fleet, body, reason):
    content = body if isinstance(body, str) else json.dumps(body)
    response = fleet.http.post("/manifests/x", content=content)
    assert response.status_code == 422 and reason in response.json()["detail"], response.text
    assert fleet.http.get("/manifests/x").status_code == 404


def test_the_commands_check_publish_and_roll_back(fleet):
    drafts = fleet.folder / "drafts"
    drafts.mkdir()
    (drafts / "1.json").write_text(
        json.dumps(manifest("top", pattern="router", sub_agents=["sub"]))
    )
    (drafts / "2.json").write_text(json.dumps(manifest("sub", tools=["lokup"]), indent=1))
    for command in ("validate", "apply"):
        refused = fleet.command(command, "drafts")
        assert refused.returncode == 1
        assert "drafts/2.json:9: spec.tools[0]: unknown tool 'lokup'" in refused.stderr
    (drafts / "2.json").write_text(json.dumps(manifest("sub")))
    applied = fleet.command("apply", "drafts", "--comment", "first")
    assert applied.stdout == "sub: version 1 is active\ntop: version 1 is active\n"
    publish(fleet.http, "sub", tools=["lookup"])
    assert fleet.command("manifests", "activate", "sub", "1").returncode == 0
    versions = json.loads(fleet.command("manifests", "versions", "sub", "--json").stdout)
    assert [(v["active"], v["comment"]) for v in versions] == [(False, ""), (True, "first")]
    assert "name: sub" in fleet.command("manifests", "show", "sub").stdout


def test_a_retry_with_no_thread_keeps_the_switches_that_it_does_not_make_again(fleet):
    publish(fleet.http, "capped", tools=SWITCHES, skills=SKILLS, limits={"max_tool_calls": 1})
    text = script(call("deactivate_skill", name="refunds"), call("list_skills"), "done")
    failed = fleet.run(text, "capped")
    assert failed["error"]["code"] == "limit_exceeded"
    raised = {"limits": {"max_tool_calls": 5}}
    again = fleet.http.post(f"/runs/{failed['id']}/retry?wait=60", json=raised).json()
    assert again["status"] == "succeeded", again
    last = fleet.model.requests_for(text)[-1]
    assert [s["active"] for s in json.loads(last["messages"][-1]["content"])] == [False, True]
    assert tools(last) == set(SWITCHES)


def test_an_overlay_may_take_away_a_tool_that_rules_name(fleet):
    http, rule = fleet.client(fleet.new_key("ruled")), [{"id": "ask", "tools": ["refund"]}]
    publish(http, "clerk", skills=SKILLS, approvals=rule, mcp={"expose": ["refund"]})
    publish(http, "boss", pattern="relay", sub_agents=["clerk"], approvals=rule)
    http.put("/manifests/clerk/skills", json={"skills": ["tone"]}).raise_for_status()
    for agent in ("clerk", "boss"):
        assert tools(requests_of(fleet, agent, http=http)[0]) == set()
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    accept = {"accept": "application/json, text/event-stream"}
    listed = http.post("/mcp/clerk", json=listing, headers=accept).json()["result"]["tools"]
    assert "refund" not in [tool["name"] for tool in listed]
    typo = manifest("clerk", skills=SKILLS, approvals=[{"id": "ask", "tools": ["refnud"]}])
    assert "matches no tool" in http.post("/manifests/clerk", json={"manifest": typo}).text
