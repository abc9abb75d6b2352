"""Peers of other makes, and broken ones, called from Python."""

import json
from pathlib import Path

import pytest
from aiohttp import web

from stepfleet import Agent, mock, peer, tool_call
from stepfleet.app import App
from stepfleet.engine.runtime import Runtime
from stepfleet.errors import RefusedError
from stepfleet.manifests.catalog import Catalog
from stepfleet.manifests.deps import BuildDeps
from stepfleet.outbound import USER_AGENT
from stepfleet.runners.runner import run_in_process
from stepfleet.settings import Settings
from stepfleet.tools.peers.executor import DEFAULT_DEADLINE_MS, next_look
from tests.support.fleet import manifest
from tests.support.receiver import ALLOW_LOOPBACK
from tests.support.redis_server import free_port

TOKEN = "a-token-for-the-peer"


def task(state, text=None):
    said = {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": text}]}
    return {"id": "t", "status": {"state": f"TASK_STATE_{state}", "message": text and said}}


WORKING = {"result": {"task": task("WORKING")}}
PARTS = [{"text": "It "}, {"text": "is"}, {"data": {"a": "b"}}]
DONE = {"result": task("COMPLETED") | {"artifacts": [{"artifactId": "a", "parts": PARTS}]}}


class Peer:
    """Gives `answers` in turn: a JSON-RPC outcome, an HTTP status, bytes, "drop" or "endless"."""

    def __init__(self):
        self.port, self.answers, self.requests = free_port(), [], []
        self.url = f"http://127.0.0.1:{self.port}"
        interface = {"url": self.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        self.card = {"name": "p", "supportedInterfaces": [interface]}

    async def answer(self, request):
        if request.method == "GET":
            return web.json_response(self.card)
        self.requests.append(sent := await request.json())
        self.headers = request.headers
        match self.answers.pop(0):
            case int(status):
                return web.Response(status=status, text=request.headers["authorization"])
            case bytes(body):
                return web.Response(body=body)
            case dict(outcome):
                return web.json_response({"jsonrpc": "2.0", "id": sent["id"], **outcome})
            case "drop":
                request.transport.close()
                return web.Response()
        await (response := web.StreamResponse()).prepare(request)
        for _ in range(64):
            await response.write(b" " * (1 << 20))
        return response


@pytest.fixture
async def far():
    far = Peer()
    await (runner := web.ServerRunner(web.Server(far.answer), shutdown_timeout=0.1)).setup()
    await web.TCPSite(runner, "127.0.0.1", far.port).start()
    yield far
    await runner.cleanup()


@pytest.fixture
async def runtime(far, monkeypatch):
    monkeypatch.setenv("PEER_TOKEN", TOKEN)
    credential = {"hosts": [f"127.0.0.1:{far.port}"], "tenants": ["*"], "token_env": "PEER_TOKEN"}
    settings = Settings(outbound=ALLOW_LOOPBACK, credentials={"c": credential}, default_model="m")
    async with Runtime(settings, models={"m": mock(respond=lambda _: "done")}) as runtime:
        yield runtime


async def told(runtime, url, **options):
    model = mock(replies=[tool_call("peer_p", message="hi"), "done"])
    agent = Agent(model=model, tools=[peer("p", url, auth="c", **options)])
    await run_in_process(agent, "go", runtime)
    return model.requests[-1].messages[-1].content


@pytest.mark.parametrize(
    ("answers", "start"),
    [
        ([WORKING, 503, "drop", 502, DONE], 'It is\n{"a":"b"}'),
        ([{"result": {"message": {"parts": [{"text": "At once"}]}}}], "At once"),
        ([{"result": {"task": task("FAILED", "No.")}}], "[provider_error]"),
        ([{"result": {"task": task("REJECTED")}}], "[permission_denied]"),
        (
            [{"result": {"task": task("INPUT_REQUIRED", "Who?")}}, {"result": task("CANCELED")}],
            "[invalid_arguments] The peer asks: Who?",
        ),
        ([{"error": {"code": -32602, "message": "Bad"}}], "[provider_error]"),
        ([{"error": {"code": -32603, "message": "Oops"}}], "[outcome_unknown]"),
        ([WORKING, {"error": {"code": -32001, "message": "Gone"}}], "[outcome_unknown]"),
        ([401], "[permission_denied]"),
        ([429], "[rate_limited]"),
        ([502], "[outcome_unknown]"),
        (["drop"], "[outcome_unknown]"),
        (["endless"], "[outcome_unknown] The peer's answer is over"),
        ([b"<html>"], "[outcome_unknown]"),
        ([{"result": {"task": {}}}], "[outcome_unknown]"),
        ([{"result": {}}], "[outcome_unknown]"),
    ],
)
async def test_each_answer_has_its_result_and_one_message_is_sent(runtime, far, answers, start):
    far.answers = list(answers)
    result = await told(runtime, far.url)
    assert (result[: len(start)], far.answers, TOKEN in result) == (start, [], False)
    assert [each["method"] for each in far.requests].count("SendMessage") == 1
    assert (far.headers["authorization"], far.headers["x-peer-hops"]) == (f"Bearer {TOKEN}", "1")
    assert far.headers["user-agent"] == USER_AGENT


@pytest.mark.parametrize(("state", "start"), [("CANCELED", "[timeout]"), ("WORKING", "[outcome_")])
async def test_a_deadline_is_a_timeout_only_if_the_task_stopped(runtime, far, state, start):
    far.answers = [WORKING, {"result": task("WORKING")}, {"result": task(state)}]
    assert (await told(runtime, far.url, deadline_ms=1)).startswith(start)


async def test_a_peer_of_version_0_3_is_spoken_to_in_it(runtime, far):
    far.card = {"name": "p", "url": far.url, "protocolVersion": "0.3.0"}
    parts = [{"kind": "text", "text": "Old"}]
    far.answers = [
        {"result": {"kind": "message", "messageId": "m", "role": "agent", "parts": parts}}
    ]
    assert await told(runtime, f"{far.url}/card.json") == "Old"
    assert far.requests[0]["method"] == "message/send"


@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_data_and_files_reach_the_model_unchanged_or_not_at_all(runtime, far, version):
    parts = [{"data": {"id": 1234567890123456789, "n": 3}}]
    files = ("Pz8_", "YQ==Yg==")
    if version == "1.0":
        parts += [{"raw": each, "mediaType": "text/plain"} for each in files]
        result = {"task": task("COMPLETED") | {"artifacts": [{"artifactId": "a", "parts": parts}]}}
    else:
        far.card = {"name": "p", "url": far.url, "protocolVersion": "0.3.0"}
        files = ("Pz8/", files[1])
        parts += [{"file": {"bytes": each, "mimeType": "text/plain"}} for each in files]
        history = [{"messageId": "m", "role": "agent", "parts": parts}]
        status = {"state": "completed"}
        result = {"kind": "task", "id": "t", "contextId": "c", "status": status, "history": history}
    far.answers = [{"result": result}]
    assert (await told(runtime, far.url)).split("\n\n") == [
        '{"id":1234567890123456789,"n":3}',
        "???",
        "[a file that is not valid base64]",
    ]


async def test_a_card_cannot_send_the_credential_elsewhere(runtime, far):
    far.card["supportedInterfaces"][0]["url"] = f"http://127.0.0.1:{free_port()}"
    assert "may not be sent to this URL" in await told(runtime, far.url)
    far.card = ["no card"]
    assert (await told(runtime, far.url)).startswith("[provider_error]")


async def test_a_peer_that_is_down_was_asked_nothing(runtime):
    model = mock(replies=[tool_call("peer_p", message="hi"), "done"])
    agent = Agent(model=model, tools=[peer("p", f"http://127.0.0.1:{free_port()}")])
    await run_in_process(agent, "go", runtime)
    assert model.requests[-1].messages[-1].content.startswith("[transport_unavailable]")


@pytest.mark.parametrize("own", [{}, {"User-Agent": "own"}])
async def test_every_request_names_its_sender_once(runtime, far, own):
    for outbound in (runtime.outbound, runtime.guarded):
        far.answers = [b""]
        response = await outbound.send("POST", far.url, headers=own, content=b"{}", idle_seconds=9)
        await response.aclose()
        assert far.headers.getall("user-agent") == [own.get("User-Agent", USER_AGENT)]


def test_the_longest_wait_takes_few_steps():
    now, looks = 0, 0
    while now < DEFAULT_DEADLINE_MS / 1000:
        now, looks = next_look(0, now), looks + 1
    assert looks < 600


async def test_a_skills_peer_comes_and_goes_with_it(runtime, far, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    entries = {
        "own": f"{{name: p, url: '{far.url}'}}",
        "twin": f"{{name: p, url: '{far.url}'}}",
        "named": "q",
    }
    for name, entry in entries.items():
        Path(f"skills/{name}").mkdir(parents=True)
        Path(f"skills/{name}/SKILL.md").write_text(f"---\npeers: [{entry}]\n---\nAsk.")
    skills = [{"name": name} for name in entries]
    Path("agents").mkdir()
    peers = [{"name": "q", "url": far.url}]
    for each in (
        manifest("a", skills=skills, peers=peers, tools=["deactivate_skill"]),
        manifest("b", skills=skills),
    ):
        Path(f"agents/{each['metadata']['name']}.json").write_text(json.dumps(each))
    off = [tool_call("deactivate_skill", name=name) for name in ("own", "twin")]
    runtime.models["m"] = model = mock(replies=[*off, "done"])
    catalog = Catalog(BuildDeps(App(), runtime))

    runner = await catalog.build("acme", "a", (await catalog.pin("acme", "a")).definition)
    await run_in_process(runner, "go", runtime)
    offered = [{t.name for t in each.tools} - {"deactivate_skill"} for each in model.requests]
    assert offered == [{"peer_p", "peer_q"}, {"peer_p", "peer_q"}, {"peer_q"}]
    with pytest.raises(RefusedError, match="needs the peer 'q'"):
        await catalog.pin("acme", "b")


@pytest.mark.parametrize("field", ["peers", "mcp_servers"])
async def test_a_skill_cannot_bring_a_credential_that_its_agent_leaves_out(
    runtime, far, tmp_path, monkeypatch, field
):
    monkeypatch.chdir(tmp_path)
    runtime.settings.credentials["other"] = runtime.settings.credentials["c"]
    Path("skills/s").mkdir(parents=True)
    entry = json.dumps({"name": "p", "url": far.url, "auth": "c"})
    Path("skills/s/SKILL.md").write_text(f"---\n{field}: [{entry}]\n---")
    Path("agents").mkdir()
    agent = manifest("a", skills=[{"name": "s"}], auth={"outbound": {"providers": ["other"]}})
    Path("agents/a.json").write_text(json.dumps(agent))
    with pytest.raises(RefusedError, match=r"skills\[0\]: 'c' is not in spec.auth.outbound"):
        await Catalog(BuildDeps(App(), runtime)).pin("acme", "a")
